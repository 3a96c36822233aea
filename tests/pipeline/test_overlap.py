import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from grabtorch import load_model, load_people

METHOD = {"name": "a", "alignment": {"by": "none", "size": [32, 32]}, "head": {"name": "euclidean"}}


def write_textures(directory, seed):
    generator = np.random.default_rng(seed)
    for label, index in np.ndindex(8, 2):
        Path(directory, str(label)).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(generator.integers(256, size=(24, 24), dtype=np.uint8))
        image.resize((96, 96)).save(f"{directory}/{label}/{index}.png")


@pytest.fixture(autouse=True)
def _train_model(cli):
    write_textures("people", 0)
    write_textures("other/people", 1)
    Path("train.yaml").write_text(json.dumps({"methods": [METHOD]}))
    Path("saved.yaml").write_text("methods: [{name: a, model: m.safetensors}]")
    assert cli("train", "train.yaml", "--data", "people", "--out", "m.safetensors")[0] == 0


def test_a_renamed_and_re_encoded_copy_is_rejected(cli):
    for path in Path("people").glob("*/*"):
        (directory := Path("copy", f"x{path.parent.name}")).mkdir(parents=True, exist_ok=True)
        Image.open(path).resize((80, 80)).save(directory / f"y{path.stem}.jpg", quality=90)
    status, output = cli("compare", "saved.yaml", "--data", "copy")
    assert (status, "trained on 8 of the 8 test images" in output) == (1, True), output


def test_an_unrelated_directory_of_the_same_name_is_accepted_until_it_has_a_copy(cli):
    assert cli("compare", "saved.yaml", "--data", "other/people")[0] == 0
    dataset = load_people("other/people")
    name = dataset.names[dataset.folds[0].photos[0, 0]]
    shutil.copy("people/0/0.png", f"other/people/{name}")
    status, output = cli("compare", "saved.yaml", "--data", "other/people")
    assert (status, f"such as {name}" in output) == (1, True)


def test_added_fingerprints_are_saved_with_the_earlier_ones(cli):
    model = load_model("m.safetensors")
    model.add_fingerprints([*Path("other/people").glob("*/*"), Path("people/0/0.png")])
    model.save("m.safetensors")
    assert len(load_model("m.safetensors").fingerprints) == 32
    assert cli("compare", "saved.yaml", "--data", "other/people")[0] == 1


def test_a_file_without_fingerprints_is_checked_by_name_and_the_protocol_says_so(cli):
    model = load_model("m.safetensors")
    model.fingerprints = None
    model.save("m.safetensors")
    assert "no image fingerprints" in cli("compare", "saved.yaml", "--data", "people")[1]
    shutil.move("other/people", "unrelated")
    status, output = cli("compare", "saved.yaml", "--data", "unrelated")
    assert (status, "overlap was not checked" in output) == (0, True)
