"""Reads YAML without PyYAML's silent losses: repeated keys, and sections without a value."""

import functools
import re
from collections.abc import Collection
from typing import IO, Any

import yaml

_MAX_VALUE_COUNT = 100_000  # with aliases expanded, since they can grow exponentially
_MERGE_TAG, _NULL_TAG, _MAP_TAG = (f"tag:yaml.org,2002:{x}" for x in ("merge", "null", "map"))


def read_yaml(stream: IO[bytes], section_keys: Collection[str]) -> Any:
    """Returns plain values, in which each of `section_keys` that has no value is an empty dict.

    Raises:
        ValueError: If the document is invalid, repeats a key or is too large.
    """

    @functools.cache  # visits each node once, however many aliases it has
    def check_node(node: yaml.Node) -> int:
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            _check_unique_keys(node)
            node.value = [(key, _fill_section(key, x, section_keys)) for key, x in node.value]
            children = [child for pair in node.value for child in pair]
        if (value_count := 1 + sum(map(check_node, children))) > _MAX_VALUE_COUNT:
            raise ValueError(f"it has more than {_MAX_VALUE_COUNT:,} values")
        return value_count

    try:
        loader = yaml.SafeLoader(stream)
        if (root := loader.get_single_node()) is None:
            return None
        check_node(root)
        return loader.construct_document(root)
    except RecursionError as error:
        raise ValueError("it is nested too deeply, or an alias contains itself") from error
    except yaml.YAMLError as error:
        hint = ". Put a Windows path in single quotes" if "double-quoted" in str(error) else ""
        message = re.sub(r'in ".*", line', "at line", str(error))  # the caller names the file
        raise ValueError(f"{' '.join(message.split())}{hint}") from error
    except (AttributeError, LookupError, OverflowError) as error:  # as in `!!bool 2`
        raise ValueError(f"a value does not have the form of its tag: {error}") from error


def _check_unique_keys(node: yaml.MappingNode) -> None:
    lines: dict[str, int] = {}
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE_TAG:
            line = key.start_mark.line + 1
            if key.value in lines:
                raise ValueError(
                    f"line {line}: the key {key.value!r} is already on line {lines[key.value]}"
                )
            lines[key.value] = line


def _fill_section(key: yaml.Node, value: yaml.Node, section_keys: Collection[str]) -> yaml.Node:
    is_section = isinstance(key, yaml.ScalarNode) and key.value in section_keys
    is_empty = value.tag == _NULL_TAG and value.value == ""  # an explicit `null` means no section
    return yaml.MappingNode(_MAP_TAG, []) if is_section and is_empty else value
