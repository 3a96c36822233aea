"""Every exported name, documented member, config key and option of release 0.2.0 still exists.

`released/generate.py` recorded in `released/interface.json` what the `describe_*` functions below
return with that release. Additions are allowed, if they leave existing calls unchanged.
"""

import dataclasses
import inspect
import json
import sys
import typing
from pathlib import Path
from unittest import mock

import jsonargparse
import pytest
import torch
from PIL import Image

import grabtorch
from grabtorch.cli import main

RELEASED = Path(__file__).parent / "released"

DATASET_MEMBERS = "names read points annotated development folds protocol"
MEMBERS = {
    "BayesHead": "forward embed log_odds solve calibrate projection threshold log_sharpness",
    "Descriptor": "forward extract weigh grab weights mean length",
    "Face": "photo points matrix confidence landmarks",
    "FaceFinder": "__call__ find_all",
    "FeatureFile": "paths failed errors settings",
    "Fit": "landmarks confidence",
    "Fragments": "triangle barycentric depth mask",
    "GRAB": "forward lbp mb_lbp scales threshold temperature mask num_scales num_regions num_bins",
    "GRABTransformer": "fit transform",
    "Gallery": "identify people threshold failures",
    "LandmarkRegions": "forward grid",
    "MeshCues": "forward fit",
    "MetricHead": "forward embed log_odds solve calibrate projection threshold log_sharpness",
    "PairSVM": "forward fit embed log_odds",
    "Pairs": "photos same join split",
    "PiecewiseScales": "forward fit slope bias",
    "Ranking": "person candidates",
    "Recognizer": "verify enrol embed embed_all compare model finder",
    "RenderedFaces": "render view",
    "ScaleLearner": "forward descriptor head history",
    "ScaleWeights": "forward weights importance gate",
    "Verdict": "same score",
    "load_landmarker": "forward trained_on",
    "load_lfw": DATASET_MEMBERS,
    "load_model": "forward score descriptor further head method trained_on length",
    "load_pairs": DATASET_MEMBERS,
    "load_people": DATASET_MEMBERS,
}


def to_json(value):
    return json.loads(json.dumps(value, default=repr))


def describe_parameters(function):
    """Each parameter as `[name, kind]`, followed by its default if it has one."""
    return [
        [x.name, x.kind.name, *([] if x.default is x.empty else [to_json(x.default)])]
        for x in inspect.signature(function).parameters.values()
        if not inspect.isfunction(x.default)  # the repr of a function holds its address
    ]


def describe_export(name):
    value = getattr(grabtorch, name)
    if not callable(value):
        return {"value": to_json(value)}
    if isinstance(value, type) and issubclass(value, Exception):
        return {"value": issubclass(value, ValueError)}
    return {"parameters": describe_parameters(value)}


def describe_members(instance, names):
    """The parameters of each method, and None for each other attribute."""
    members = {name: getattr(instance, name) for name in names.split()}
    return {
        # `read` was a function in a field, whose parameter has no documented name.
        name: describe_parameters(x) if inspect.ismethod(x) and name != "read" else None
        for name, x in members.items()
    }


def build_instances(directory):
    """An object for each key of `MEMBERS`. Data sets are written into `directory`."""
    names = [f"Person_{index}" for index in range(8)]
    rows, pairs = [], []
    for name, other in zip(names, [*names[1:], names[0]], strict=True):
        (directory / "people" / name).mkdir(parents=True)
        paths = [f"people/{name}/{name}_{number:04}.jpg" for number in (1, 2)]
        for path in paths:
            Image.new("L", (250, 250)).save(directory / path)
        rows += [f"{paths[0]},{paths[1]},1\n", f"{paths[0]},people/{other}/{other}_0002.jpg,0\n"]
        pairs.append(f"{name}\t1\t2\n{name}\t1\t{other}\t2\n")
    (directory / "list.csv").write_text("".join(rows))
    people, listed = (
        grabtorch.load_people(directory / "people"),
        grabtorch.load_pairs(directory / "list.csv"),
    )
    (directory / "pairsDevTrain.txt").write_text(f"1\n{pairs[0]}")
    (directory / "pairsDevTest.txt").write_text(f"1\n{pairs[2]}")
    (directory / "pairs.txt").write_text(f"2\t1\n{pairs[4]}{pairs[6]}")

    image = grabtorch.read_image(RELEASED / "images/first/0.png")
    model = grabtorch.load_model(RELEASED / "models/metric.safetensors")
    recognizer = grabtorch.Recognizer(model, grabtorch.FaceFinder(detect="none"))
    gallery = recognizer.enrol(RELEASED / "images/first")
    face, landmarker = recognizer.finder(image), grabtorch.load_landmarker()
    descriptor = grabtorch.Descriptor(grabtorch.GRAB([3]), grabtorch.ScaleWeights(1, 64))
    head = grabtorch.MetricHead(descriptor.length, 2)
    instances = [
        grabtorch.BayesHead(4),
        descriptor,
        face,
        recognizer.finder,
        grabtorch.FeatureFile(RELEASED / "features.npz"),
        landmarker(face.photo[None], face.points[None]),
        grabtorch.Fragments(*torch.zeros(3)),
        descriptor.grab,
        grabtorch.GRABTransformer([3]),
        gallery,
        grabtorch.LandmarkRegions(["pupil"]),
        grabtorch.MeshCues((32, 32)),
        head,
        grabtorch.load_model(RELEASED / "models/svm.safetensors").head,
        people.folds[0],
        grabtorch.PiecewiseScales((32, 32), rule="continuous"),
        gallery.identify(image),
        recognizer,
        grabtorch.RenderedFaces(),
        grabtorch.ScaleLearner(descriptor, head),
        descriptor.weights,
        recognizer.verify(image, image),
        landmarker,
        grabtorch.load_lfw(directory / "people"),
        model,
        listed,
        people,
    ]
    return dict(zip(MEMBERS, instances, strict=True))


def describe_config():
    """Each config key, as a dotted path, with `[default]`, or `[]` if it is required."""

    def find_sections(annotation):
        if dataclasses.is_dataclass(annotation):
            yield annotation
        for argument in typing.get_args(annotation):
            yield from find_sections(argument)

    def list_keys(section, prefix):
        annotations = typing.get_type_hints(section)
        for field in dataclasses.fields(section):
            default = field.default
            if field.default_factory is not dataclasses.MISSING:
                default = field.default_factory()
            if dataclasses.is_dataclass(default):
                default = {}
            yield prefix + field.name, [] if default is dataclasses.MISSING else [to_json(default)]
            for child in find_sections(annotations[field.name]):
                yield from list_keys(child, f"{prefix}{field.name}.")

    method = grabtorch.load_model(RELEASED / "models/metric.safetensors").method
    return dict(list_keys(sys.modules[type(method).__module__].Experiment, ""))


def describe_command(command):
    """A subcommand's positional arguments, in order, and its options."""
    with (
        mock.patch.object(
            jsonargparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit
        ) as parse_args,
        pytest.raises(SystemExit),
    ):
        main([command])
    parser = parse_args.call_args.args[0]
    (subcommands,) = (x.choices for x in parser._actions if isinstance(x.choices, dict))
    positionals, options = [], {}
    for action in subcommands[command]._actions:
        description = {"nargs": action.nargs, "default": to_json(action.default)}
        if not action.option_strings:
            positionals.append(description)
        options |= dict.fromkeys(set(action.option_strings) - {"-h", "--help"}, description)
    return {"positionals": positionals, "options": dict(sorted(options.items()))}


def load_interface(section):
    path = RELEASED / "interface.json"
    return json.loads(path.read_text("utf-8"))[section] if path.exists() else {}


def assert_compatible(actual, expected):
    """Checks that each call that is valid for the parameters `expected` has the same meaning."""
    positional = [x for x in expected if x[1] not in ("KEYWORD_ONLY", "VAR_KEYWORD")]
    assert [x[:2] for x in actual[: len(positional)]] == [x[:2] for x in positional]
    defaults = {name: default for name, _, *default in actual}
    for name, _, *default in expected:
        actual_default = defaults.pop(name)
        assert actual_default == default or not default, f"parameter {name!r}"  # may gain one
    assert all(defaults.values()), f"new parameters need defaults, got {defaults}"


@pytest.fixture(scope="module")
def instances(tmp_path_factory):
    return build_instances(tmp_path_factory.mktemp("data"))


def test_released_names_are_exported():
    assert len(load_interface("exports")) == 66
    assert set(grabtorch.__all__) >= set(load_interface("exports"))


@pytest.mark.parametrize("name", load_interface("exports"))
def test_export_accepts_released_parameters(name):
    actual, expected = describe_export(name), load_interface("exports")[name]
    if "value" in expected:
        assert actual == expected
    else:
        assert_compatible(actual["parameters"], expected["parameters"])


@pytest.mark.parametrize("name", MEMBERS)
def test_object_has_documented_members(name, instances):
    actual = describe_members(instances[name], MEMBERS[name])
    for member, expected in load_interface("members")[name].items():
        if expected is None:
            assert actual[member] is None
        else:
            assert_compatible(actual[member], expected)


@pytest.mark.parametrize("name", ["Face", "Fit", "Ranking", "Verdict"])
def test_returned_tuple_keeps_field_order(name, instances):
    assert list(instances[name]._fields) == load_interface("fields")[name]


def test_config_keys_keep_released_defaults():
    actual, expected = describe_config(), load_interface("config")
    assert {key: actual.get(key, "missing") for key in expected} == expected
    assert all(default for key, default in actual.items() if key not in expected)


@pytest.mark.parametrize("name", ["all-keys", "identification-keys"])
def test_config_with_released_keys_and_choices_is_valid(name, capsys):
    # `train` selects the method after it has validated the config, and before it opens the data.
    with pytest.raises(SystemExit):
        main(["train", str(RELEASED / f"{name}.yaml"), "--method", "no-such-method"])
    assert "no-such-method" in capsys.readouterr().err


@pytest.mark.parametrize("command", load_interface("commands"))
def test_command_keeps_released_arguments(command):
    actual, expected = describe_command(command), load_interface("commands")[command]
    assert actual["positionals"] == expected["positionals"]
    options = {option: actual["options"].get(option, "missing") for option in expected["options"]}
    assert options == expected["options"]
