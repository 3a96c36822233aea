"""The files that release 0.2.0 wrote open with the same values.

`released/generate.py` wrote the files in `released/`, and recorded in `expected.safetensors` what
the `compute_*` functions below return with that release. Use only documented names and the command
line here, so that those functions run with both versions.
"""

import contextlib
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from PIL import Image
from safetensors.torch import load_file

import grabtorch
from grabtorch.cli import main

RELEASED = Path(__file__).parent / "released"
IMAGE_NAMES = ["first/0.png", "first/1.png", "second/0.png", "second/1.png"]
IMAGE_PAIRS = torch.combinations(torch.arange(len(IMAGE_NAMES))).T
CROP_SIZE, CROP_EYES = (32, 32), ((8.0, 11.0), (24.0, 11.0))
GROUP_COUNT, PEOPLE_PER_GROUP, IMAGES_PER_PERSON = 4, 5, 3

MODEL_NAMES = [
    "svm",
    "metric",
    "learned-weights",
    "learned-operator",
    "gated",
    "density",
    "piecewise-tertiles",
    "piecewise-learned",
    "subspace-bayes",
    "subspace-cosine",
    "subspace-views",
    "compact",
    "no-head",
]
EXTRACT_OPTIONS = ["--scales", "[3, [5, 7]]", "--grid", "[2, 2]", "--patterns", "uniform"]


def run_command(*arguments):
    """Runs `grabtorch ARGUMENTS` in this process. Returns the exit status and the output."""
    status, output = 0, io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as error:
            status = error.code
    return status, output.getvalue()


def check_command(*arguments):
    status, output = run_command(*arguments)
    assert status == 0, output
    return output


def load_inputs():
    """Four rendered `images` with their `landmarks`, and 60 aligned `crops` of 20 people."""
    images = [grabtorch.read_image(RELEASED / "images" / name) for name in IMAGE_NAMES]
    return load_file(RELEASED / "inputs.safetensors") | {"images": torch.stack(images)}


def build_pairs(people):
    """Two matched and two mismatched pairs of `crops` for each of `people`."""
    first, other = people * IMAGES_PER_PERSON, people.roll(1) * IMAGES_PER_PERSON
    indices = [torch.stack([first, second + n], 1) for second in (first, other) for n in (1, 2)]
    return grabtorch.Pairs(torch.cat(indices), torch.arange(4 * len(people)) < 2 * len(people))


def write_lfw(directory, crops):
    """Writes `crops` in LFW's layout, with two development groups and two folds.

    A `.ckpt` file holds a hash of the aligned faces or of their histograms, which must therefore
    be equal on every machine. So the images are lossless, their alignment is a translation by
    whole pixels, and the methods that resume use `norm: counts`.
    """
    names = [f"Person_{index:02}" for index in range(GROUP_COUNT * PEOPLE_PER_GROUP)]
    points = "5 11 11 11 11 27 21 27 16 29 16 26 21 11 27 11 13 21 19 21"  # in Dantone's order
    annotations = []
    for index, crop in enumerate(crops):
        name = names[index // IMAGES_PER_PERSON]
        path = directory / "lfw" / name / f"{name}_{index % IMAGES_PER_PERSON + 1:04}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.pad(crop.numpy(), (96, 122))).save(path, format="PNG")
        annotations.append(f"{path.name} 96 96 32 32 0 10 {points}\n")
    (directory / "lfw_ffd_ann.txt").write_text("".join(annotations))

    groups = []
    for people in torch.arange(len(names)).chunk(GROUP_COUNT):
        rows = []
        for indices in build_pairs(people).photos.tolist():
            (first, i), (second, j) = (divmod(index, IMAGES_PER_PERSON) for index in indices)
            second_name = "" if first == second else f"{names[second]}\t"
            rows.append(f"{names[first]}\t{i + 1}\t{second_name}{j + 1}\n")
        groups.append("".join(rows))
    pair_count = 2 * PEOPLE_PER_GROUP
    (directory / "pairsDevTrain.txt").write_text(f"{pair_count}\n{groups[0]}")
    (directory / "pairsDevTest.txt").write_text(f"{pair_count}\n{groups[1]}")
    (directory / "pairs.txt").write_text(f"2\t{pair_count}\n{groups[2]}{groups[3]}")


def build_grab(*learn, **settings):
    settings = {"grid": (2, 2), "patterns": "uniform", "norm": "sqrt"} | settings
    return grabtorch.GRAB([3, (5, 7)], learn=learn, **settings)


def build_descriptor():
    grab = build_grab("scales", "threshold", temperature=0.02)
    return grabtorch.Descriptor(grab, grabtorch.ScaleWeights(2, 4, 6), mirror=True, density="boost")


# Each layer's constructor, and the names of the inputs to its `forward`.
LAYERS = {
    "grab-scales": (lambda: build_grab("scales", temperature=0.02), ["faces"]),
    "grab-threshold": (lambda: build_grab("threshold", temperature=0.02), ["faces"]),
    "grab-temperature": (lambda: build_grab("temperature", temperature=0.02), ["faces"]),
    "grab-mask": (
        lambda: build_grab("mask", temperature=0.02, mask=torch.ones(CROP_SIZE)),
        ["faces"],
    ),
    "grab-fixed-mask": (lambda: build_grab(mask=torch.ones(CROP_SIZE)), ["faces"]),
    "scale-weights": (lambda: grabtorch.ScaleWeights(2, 4), ["histograms"]),
    "scale-weights-gated": (lambda: grabtorch.ScaleWeights(2, 4, 6), ["histograms", "cues"]),
    "piecewise-quartiles": (
        lambda: grabtorch.PiecewiseScales(CROP_SIZE, rule="quartiles"),
        ["face_landmarks"],
    ),
    "piecewise-continuous": (
        lambda: grabtorch.PiecewiseScales(CROP_SIZE, rule="continuous", overlap=True, smooth=1),
        ["face_landmarks"],
    ),
    "mesh-cues": (lambda: grabtorch.MeshCues(CROP_SIZE, (2, 2)), ["face_landmarks"]),
    "descriptor": (build_descriptor, ["faces", "cues"]),
    "metric-head": (lambda: grabtorch.MetricHead(472, 5), ["histograms", "other_histograms"]),
    "bayes-head": (lambda: grabtorch.BayesHead(472, 5), ["histograms", "other_histograms"]),
    "pair-svm": (None, ["histograms", "other_histograms"]),
}


@torch.no_grad()
def compute_layer_outputs(name, inputs):
    build_layer, input_names = LAYERS[name]
    state = torch.load(RELEASED / "layers" / f"{name}.pt", weights_only=True)
    layer = grabtorch.PairSVM(**state) if build_layer is None else build_layer()
    layer.load_state_dict(state)
    return {"output": layer.eval()(*(inputs[key] for key in input_names))}


def compute_model_outputs(path, inputs):
    model = grabtorch.load_model(path)
    features = model(inputs["images"], inputs["landmarks"])
    if model.head is None:
        return {"features": features}
    return {"features": features, "scores": model.score(*features[IMAGE_PAIRS])}


def compute_shipped_outputs(name, inputs):
    if name == "landmarks":
        faces = list(grabtorch.FaceFinder(detect="none").find_all(list(inputs["images"])))
        return {
            "landmarks": torch.stack([face.landmarks for face in faces]),
            "confidence": torch.tensor([face.confidence for face in faces]),
        }
    outputs = compute_model_outputs(name, inputs)
    features = outputs.pop("features").flatten(1)
    return outputs | {"inner_products": features @ features.T}


def compute_trained_outputs(name, inputs):
    """Runs `grabtorch train` on `lfw_home` in the working directory, and returns the output too."""
    path = f"{name}.safetensors"
    arguments = ["--data", "lfw_home", "--method", name, "--out", path]
    output = check_command("train", RELEASED / "train.yaml", *arguments)
    return compute_model_outputs(path, inputs), output


def build_learner(inputs):
    """The recipe of `docs/api.md`: a descriptor, a head, their inputs and the pairs."""
    descriptor = grabtorch.Descriptor(build_grab(), grabtorch.ScaleWeights(2, 4))
    head = grabtorch.MetricHead(descriptor.length, dimensions=6)
    pairs = build_pairs(torch.arange(GROUP_COUNT * PEOPLE_PER_GROUP))
    return descriptor, head, {"histograms": descriptor.grab(inputs["crops"])}, pairs


def fit_learner(inputs, callbacks=(), checkpoint=None):
    """Returns the parameters of the `ScaleLearner` at the end of its second epoch."""
    descriptor, head, batch, pairs = build_learner(inputs)
    parameters = {}

    def train(training, validation):
        data = grabtorch.PairDataModule(batch, training, validation, batch_size=8)
        learner = grabtorch.ScaleLearner(descriptor, head, learning_rate=0.1).train()
        trainer = pl.Trainer("cpu", max_epochs=2, barebones=True, callbacks=list(callbacks))
        trainer.fit(learner, data, ckpt_path=checkpoint)
        parameters.update({key: x.detach().clone() for key, x in learner.named_parameters()})

    grabtorch.fit_metric(descriptor, head, batch, pairs, train)
    return parameters


@torch.no_grad()
def compute_learner_outputs(inputs):
    descriptor, head, batch, pairs = build_learner(inputs)
    learner = grabtorch.ScaleLearner.load_from_checkpoint(
        RELEASED / "scale-learner.ckpt", map_location="cpu", descriptor=descriptor, head=head
    )
    scores = learner.eval()({"histograms": batch["histograms"][pairs.photos], "same": pairs.same})
    return {"scores": scores, "learning_rate": torch.tensor(learner.hparams.learning_rate)}


@pytest.fixture(scope="module")
def inputs():
    return load_inputs()


@pytest.fixture(scope="module")
def get_expected():
    tensors = load_file(RELEASED / "expected.safetensors")

    def select_outputs(group):
        prefix = f"{group}/"
        outputs = {k.removeprefix(prefix): x for k, x in tensors.items() if k.startswith(prefix)}
        assert outputs, f"expected.safetensors has no group {group!r}"
        return outputs

    return select_outputs


@pytest.fixture
def working_directory(tmp_path, monkeypatch, inputs):
    """Changes to a temporary directory that contains `lfw_home`."""
    write_lfw(tmp_path / "lfw_home", inputs["crops"])
    monkeypatch.chdir(tmp_path)
    return tmp_path


def assert_close(actual, expected, tolerance=1e-5):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def assert_contains(actual, expected, location):
    """Checks that JSON value `actual` has every field of `expected`, with the same value."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{location} has no {key!r}"
            assert_contains(actual[key], value, f"{location}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), location
        for index, values in enumerate(zip(actual, expected, strict=True)):
            assert_contains(*values, f"{location}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-3, abs=1e-3), location
    else:
        assert actual == expected, location


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_file_gives_released_features_and_scores(name, inputs, get_expected):
    actual = compute_model_outputs(RELEASED / "models" / f"{name}.safetensors", inputs)
    assert_close(actual, get_expected(f"models/{name}"), 1e-4)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_state_dict_equals_stored_tensors(name):
    path = RELEASED / "models" / f"{name}.safetensors"
    expected = load_file(path)
    if name == "compact":
        assert expected["head.projection"].dtype == torch.int8
        steps = expected.pop("head.projection.steps")
        expected["head.projection"] = expected["head.projection"] * steps
    assert_close(dict(grabtorch.load_model(path).state_dict()), expected, 0)


def test_shipped_scale_weights_give_released_outputs(inputs, get_expected):
    # The tolerance allows for a pixel that is rounded differently on another CPU.
    actual = compute_shipped_outputs("learned-scales", inputs)
    assert_close(actual, get_expected("shipped/learned-scales"), 1e-3)


@pytest.mark.parametrize("name", LAYERS)
def test_layer_state_dict_gives_released_outputs(name, inputs, get_expected):
    assert_close(compute_layer_outputs(name, inputs), get_expected(f"layers/{name}"), 1e-4)


@pytest.mark.parametrize("name", ["features.npz", "shards"])
def test_feature_file_opens_with_released_values(name, get_expected):
    file = grabtorch.FeatureFile(RELEASED / name)
    assert_close(torch.stack(list(file)), get_expected("extract")["features"], 0)
    assert (file.paths, file.failed) == (IMAGE_NAMES, ["empty.png"])
    assert ["empty.png" in error for error in file.errors] == [True]
    assert (file.settings["scales"], file.settings["patterns"]) == ([3, [5, 7]], "uniform")


def test_extract_writes_released_fields(tmp_path):
    path = tmp_path / "features.npz"
    status, output = run_command("extract", RELEASED / "images", "--out", path, *EXTRACT_OPTIONS)
    assert (status, "empty.png" in output) == (1, True)
    with np.load(path) as actual, np.load(RELEASED / "features.npz") as expected:
        assert set(actual) >= set(expected)
        assert_close(actual["features"], expected["features"], 1e-6)
        for key in ("paths", "failed", "format_version"):
            assert actual[key].tolist() == expected[key].tolist()
        assert_contains(*(json.loads(str(x["settings"])) for x in (actual, expected)), "settings")


def test_landmark_table_opens_with_released_values(get_expected):
    actual = grabtorch.read_points(RELEASED / "landmarks.csv", [*IMAGE_NAMES, "empty.png"])
    assert_close(actual[:-1], get_expected("read_points")["landmarks"], 0)
    assert actual[-1].isnan().all()


def test_landmarks_command_writes_released_columns(tmp_path):
    path, table = tmp_path / "landmarks.csv", RELEASED / "landmarks.csv"
    run_command("landmarks", RELEASED / "images", "--out", path, "--detect", "none")
    actual, expected = (x.read_text("utf-8").splitlines() for x in (path, table))
    assert actual[0] == expected[0]
    assert [row.split(",")[0] for row in actual] == [row.split(",")[0] for row in expected]


@pytest.mark.usefixtures("working_directory")
def test_compare_writes_released_results():
    check_command("compare", RELEASED / "compare.yaml", "--data", "lfw_home", "--out", ".")
    actual, expected = (json.loads((x / "results.json").read_text()) for x in (Path(), RELEASED))
    for result, actual_result in zip(expected["results"], actual["results"], strict=True):
        for key in ("seconds", "protocol", "outside_data"):  # a timing, and prose
            assert type(result.pop(key)) is type(actual_result[key])
    assert_contains(actual, expected, "results.json")

    actual, expected = (
        np.loadtxt(x / "scores.csv", str, delimiter=",", encoding="utf-8-sig")
        for x in (Path(), RELEASED)
    )
    assert actual[:, :-1].tolist() == expected[:, :-1].tolist()
    np.testing.assert_allclose(*(x[1:, -1].astype(float) for x in (actual, expected)), atol=1e-2)


@pytest.mark.parametrize("name", ["trained-on-lfw", "faces"])
def test_compare_rejects_released_model_trained_on_test_data(name, working_directory):
    model = name if name == "faces" else str(RELEASED / "models" / f"{name}.safetensors")
    Path("config.yaml").write_text(json.dumps({"methods": [{"name": "saved", "model": model}]}))
    status, output = run_command("compare", "config.yaml", "--data", "lfw_home", "--out", ".")
    assert (status, "'saved'" in output, "LFW" in output) == (1, True, True), output
    assert not (working_directory / "results.json").exists()


@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize("name", ["resume-weights", "resume-operator", "resume-gated"])
def test_train_resumes_from_released_checkpoint(name, inputs, get_expected):
    # `train` rejects the file if the config's repr or the fingerprint's inputs have changed.
    shutil.copy(RELEASED / f"{name}.ckpt", ".")
    actual, output = compute_trained_outputs(name, inputs)
    assert "Resuming" in output
    assert_close(actual, get_expected(f"train/{name}"), 2e-3)


def test_scale_learner_loads_released_checkpoint(inputs, get_expected):
    assert_close(compute_learner_outputs(inputs), get_expected("learner/loaded"), 1e-4)


@pytest.mark.filterwarnings("ignore:.*barebones", "ignore:.*LeafSpec", "ignore:.*num_workers")
def test_trainer_resumes_from_released_checkpoint(inputs, get_expected):
    epochs = []
    callback = pl.callbacks.LambdaCallback(
        on_train_epoch_start=lambda trainer, _: epochs.append(trainer.current_epoch)
    )
    actual = fit_learner(inputs, [callback], RELEASED / "scale-learner.ckpt")
    assert epochs == [1]
    assert_close(actual, get_expected("learner/resumed"), 1e-3)
