"""Writes the files in this directory with release 0.2.0, from rendered faces.

The files stand for those that users hold, so never write them with a later version:

    git worktree add ../grabtorch-0.2.0 bca7ed4
    PYTHONPATH=../grabtorch-0.2.0:tests python tests/released/generate.py
"""

import contextlib
import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import pytorch_lightning as pl
import torch
from PIL import Image
from safetensors.torch import save_file

import grabtorch

RELEASE_COMMIT = "bca7ed4"
RELEASED = Path(__file__).resolve().parent
COMMANDS = "compare train extract landmarks verify identify show train-landmarks"


def check_release():
    directory = Path(grabtorch.__file__).parent
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=directory, text=True)
    if not commit.startswith(RELEASE_COMMIT):
        raise SystemExit(f"grabtorch must be at commit {RELEASE_COMMIT}, got {commit.strip()}")


def write_inputs(tests):
    def render_faces(people, photos_each, seed):
        faces = grabtorch.RenderedFaces(people, photos_each, yaw=20, light=30, seed=seed)
        indices = range(len(faces))
        items = [faces.render(i // photos_each, faces.view(i), i, dense=True) for i in indices]
        images, landmarks = map(torch.stack, zip(*items, strict=True))
        crops, matrices = grabtorch.align_faces(
            images, grabtorch.eye_centres(landmarks), size=tests.CROP_SIZE, target=tests.CROP_EYES
        )
        return images, landmarks, crops, grabtorch.transform_points(matrices, landmarks)

    images, landmarks, faces, face_landmarks = render_faces(2, 2, seed=1)
    for name, image in zip(tests.IMAGE_NAMES, images, strict=True):
        (RELEASED / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.numpy()).save(RELEASED / "images" / name, optimize=True)
    (RELEASED / "images/empty.png").write_bytes(b"")  # for the fields that record a failure
    people = tests.GROUP_COUNT * tests.PEOPLE_PER_GROUP
    _, _, crops, crop_landmarks = render_faces(people, tests.IMAGES_PER_PERSON, seed=2)
    histograms = tests.build_grab()(faces)
    inputs = {
        "landmarks": landmarks,
        "crops": crops,
        "faces": faces,
        "face_landmarks": face_landmarks,
        "histograms": histograms,
        "other_histograms": histograms.roll(1, 0),
        "cues": grabtorch.MeshCues(tests.CROP_SIZE, (2, 2))(face_landmarks),
    }
    save_file({key: x.contiguous() for key, x in inputs.items()}, RELEASED / "inputs.safetensors")
    return crop_landmarks


def write_models(tests, inputs):
    (RELEASED / "models").mkdir(exist_ok=True)
    for name in tests.MODEL_NAMES:
        path = RELEASED / "models" / f"{name}.safetensors"
        flags = [f"--{name}"] if name in ("compact", "no-head") else []
        config = RELEASED / "models.yaml"
        tests.check_command("train", config, "--method", name, "--out", path, *flags)
        yield f"models/{name}", tests.compute_model_outputs(path, inputs)
    tests.compute_trained_outputs("trained-on-lfw", inputs)
    shutil.copy("trained-on-lfw.safetensors", RELEASED / "models")
    for name in ("faces", "learned-scales", "landmarks"):
        yield f"shipped/{name}", tests.compute_shipped_outputs(name, inputs)


def write_layers(tests, inputs, crop_landmarks):
    (RELEASED / "layers").mkdir(exist_ok=True)
    torch.manual_seed(0)
    for name, (build_layer, _) in tests.LAYERS.items():
        if build_layer is None:
            pairs = tests.build_pairs(torch.arange(4))
            layer = grabtorch.PairSVM.fit(tests.build_grab()(inputs["crops"]), pairs, 4.0, 0.5)
        else:
            layer = build_layer()
            if isinstance(layer, grabtorch.PiecewiseScales):
                layer.fit(crop_landmarks)
            # Move every value away from its initial one, so that one that is not loaded is noticed.
            for tensor in layer.state_dict().values():
                if tensor.is_floating_point():
                    tensor += 0.02 * torch.randn_like(tensor)
        torch.save(layer.state_dict(), RELEASED / "layers" / f"{name}.pt")
        yield f"layers/{name}", tests.compute_layer_outputs(name, inputs)


def write_checkpoints(tests, inputs):
    def interrupt_second_epoch(learner):
        if learner.current_epoch == 1:
            raise SystemExit(130)

    for name in ("resume-weights", "resume-operator", "resume-gated"):
        yield f"train/{name}", tests.compute_trained_outputs(name, inputs)[0]
        with mock.patch.object(pl.LightningModule, "on_train_epoch_start", interrupt_second_epoch):
            arguments = ["--data", "lfw_home", "--method", name, "--out", f"{name}.safetensors"]
            tests.run_command("train", RELEASED / "train.yaml", *arguments)
        shutil.copy(f"{name}.ckpt", RELEASED)

    def save_first_epoch(trainer, _):
        if trainer.current_epoch == 0:
            trainer.save_checkpoint(RELEASED / "scale-learner.ckpt", weights_only=False)

    callback = pl.callbacks.LambdaCallback(on_train_epoch_end=save_first_epoch)
    yield "learner/resumed", tests.fit_learner(inputs, [callback])
    yield "learner/loaded", tests.compute_learner_outputs(inputs)


def write_command_outputs(tests):
    shutil.copytree(RELEASED / "images", "images")  # error messages then hold relative paths
    shutil.rmtree(RELEASED / "shards", ignore_errors=True)
    with mock.patch("grabtorch.pipeline.extraction._SHARD_ROWS", 2):
        for name in ("features.npz", "shards"):
            tests.run_command("extract", "images", "--out", RELEASED / name, *tests.EXTRACT_OPTIONS)
    features = torch.stack(list(grabtorch.FeatureFile(RELEASED / "features.npz")))
    yield "extract", {"features": features}

    table = RELEASED / "landmarks.csv"
    tests.run_command("landmarks", "images", "--out", table, "--detect", "none")
    yield "read_points", {"landmarks": grabtorch.read_points(table, tests.IMAGE_NAMES)}

    tests.check_command("compare", RELEASED / "compare.yaml", "--data", "lfw_home", "--out", ".")
    for name in ("results.json", "scores.csv"):
        shutil.copy(name, RELEASED)


def write_interface(tests):
    instances = tests.build_instances(Path("interface"))
    sections = {
        "exports": {name: tests.describe_export(name) for name in grabtorch.__all__},
        "members": {
            name: tests.describe_members(instances[name], members)
            for name, members in tests.MEMBERS.items()
        },
        "fields": {name: x._fields for name, x in instances.items() if isinstance(x, tuple)},
        "config": tests.describe_config(),
        "commands": {command: tests.describe_command(command) for command in COMMANDS.split()},
    }

    def format_object(entries, indent):
        lines = ",\n".join(f"{indent}  {json.dumps(key)}: {text}" for key, text in entries)
        return f"{{\n{lines}\n{indent}}}"

    # One line for each name.
    entries = [
        (name, format_object([(key, json.dumps(x)) for key, x in section.items()], "  "))
        for name, section in sections.items()
    ]
    (RELEASED / "interface.json").write_text(format_object(entries, "") + "\n")


def main():
    # Imported here because pytest imports this file without `tests` on the path.
    import test_released_interface
    import test_stored_files as tests

    check_release()
    crop_landmarks = write_inputs(tests)
    inputs = tests.load_inputs()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        tests.write_lfw(Path("lfw_home"), inputs["crops"])
        groups = [
            *write_models(tests, inputs),
            *write_layers(tests, inputs, crop_landmarks),
            *write_checkpoints(tests, inputs),
            *write_command_outputs(tests),
        ]
        write_interface(test_released_interface)
    expected = {f"{name}/{key}": x.contiguous() for name, xs in groups for key, x in xs.items()}
    save_file(expected, RELEASED / "expected.safetensors")


if __name__ == "__main__":
    main()
