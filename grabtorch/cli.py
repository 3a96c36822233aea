"""Builds the `grabtorch` command from the signatures and docstrings in `commands`."""

import atexit
import functools
import gc
import inspect
import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import astuple, fields, is_dataclass
from typing import Any

import docstring_parser
import jsonargparse

from grabtorch._core.text import escape_text
from grabtorch.commands import COMMANDS

_GC_THRESHOLD = 50_000


# jsonargparse would parse a dataclass's source file again for each command that uses it.
_parse_docstring = functools.cache(docstring_parser.parse_from_object)


def _add_field_options(parser: jsonargparse.ArgumentParser, settings_type: Any) -> None:
    help_texts = {x.arg_name: x.description for x in _parse_docstring(settings_type).params}
    for field, default in zip(fields(settings_type), astuple(settings_type()), strict=True):
        parser.add_argument(
            f"--{field.name}", type=field.type, default=default, help=help_texts[field.name]
        )


def _build_command_parser(command: Callable[..., None]) -> jsonargparse.ArgumentParser:
    # `add_function_arguments` would nest the dataclasses, and spell `--no-head` `--no_head true`.
    docstring = docstring_parser.parse(command.__doc__ or "")
    help_texts = {parameter.arg_name: parameter.description for parameter in docstring.params}
    parser = jsonargparse.ArgumentParser(description=docstring.short_description)
    for name, parameter in inspect.signature(command).parameters.items():
        annotation, has_default = parameter.annotation, parameter.default is not parameter.empty
        options: dict[str, Any] = {"help": help_texts.get(name), "metavar": name.upper()}
        options |= {"default": parameter.default} if has_default else {}
        flag = f"--{name.replace('_', '-')}"
        if is_dataclass(annotation):
            _add_field_options(parser, annotation)
        elif parameter.kind is not parameter.KEYWORD_ONLY:
            nargs = "+" if annotation == list[str] else "?" if has_default else None
            parser.add_argument(name, nargs=nargs, **options)
        elif annotation is bool:
            parser.add_argument(flag, action="store_true", help=options["help"])
        else:
            options |= {} if annotation in (str, str | None) else {"type": annotation}
            parser.add_argument(flag, required=not has_default, **options)
    return parser


def _run_command(command: Callable[..., None], values: jsonargparse.Namespace) -> None:
    def get_argument(name: str, annotation: Any) -> Any:
        if not is_dataclass(annotation):
            return values[name]
        given = {field.name: values.get(field.name) for field in fields(annotation)}
        return annotation(**{key: x for key, x in given.items() if x is not None})  # type: ignore[operator]

    parameters = inspect.signature(command).parameters
    command(**{name: get_argument(name, x.annotation) for name, x in parameters.items()})


class _MessageHandler(logging.Handler):
    """Prints each distinct message once, above any progress bar, which replaces `sys.stderr`."""

    def __init__(self) -> None:
        super().__init__()
        self._printed_messages: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._printed_messages:
            self._printed_messages.add(message)
            print(escape_text(message), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> None:
    # Torch and Numba create 200,000 permanent objects. Collecting over them would add a second.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    parser = jsonargparse.ArgumentParser(
        prog="grabtorch", description="GRAB features, and recognition with them."
    )
    subcommands = parser.add_subcommands(dest="command")
    for name, command in COMMANDS.items():
        command_parser = _build_command_parser(command)
        subcommands.add_subcommand(name, command_parser, help=command_parser.description)
    arguments = parser.parse_args(argv)
    logger, handler = logging.getLogger("grabtorch"), _MessageHandler()
    logger.addHandler(handler)
    try:
        _run_command(COMMANDS[arguments.command], arguments[arguments.command])
    except (ValueError, OSError, FloatingPointError) as error:
        lines = f"grabtorch: error: {error}".split("\n")  # a batch lists one failure on each line
        print(*map(escape_text, lines), sep="\n", file=sys.stderr)
        sys.exit(1)
    except MemoryError as error:
        sys.exit(f"grabtorch: error: out of memory. {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        logger.removeHandler(handler)
