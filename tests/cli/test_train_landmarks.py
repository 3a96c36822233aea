import re
from pathlib import Path

import pytest
import torch
from PIL import Image

from grabtorch import LANDMARKS, RenderedFaces, load_landmarker
from grabtorch.face.point_schemes import MUCT
from grabtorch.face.points import compute_point_errors

FACES = RenderedFaces(people=40, photos_each=2, yaw=20, pitch=10, roll=5)
DANTONE_ORDER = (
    *("left_eye_outer", "left_eye_inner", "mouth_left", "mouth_right", "lower_lip", "upper_lip"),
    *("right_eye_inner", "right_eye_outer", "nose_left", "nose_right"),
)


def save_face(index, path, names):
    """Saves a rendered image, and returns the coordinates of its landmarks `names` as strings."""
    image, landmarks = FACES.render(index // 2, FACES.view(index), index, dense=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image.numpy()).save(path, quality=95)
    return [f"{x:.2f}" for x in landmarks[[LANDMARKS.index(name) for name in names]].flatten()]


def write_muct(directory):
    """Writes people 0 to 19, of whom 3 and 13 are held out."""
    rows = [["name", "tag", *(f"{axis}{index:02}" for index in range(76) for axis in "xy")]]
    for index in range(40):
        name = f"i{index // 2:03}q{'ab'[index % 2]}-fn"
        coordinates = save_face(index, directory / f"jpg/{name}.jpg", MUCT)
        if index == 0:
            coordinates[:2] = "0", "0"  # an occluded point
        rows.append([name, "0000", *coordinates, *["0"] * 16])
    (directory / "muct76-opencv.csv").write_text("\n".join(map(",".join, rows)))


def write_lfw(directory):
    """Writes people 20 to 35, of whom 32 to 35 are in View 2."""
    rows = []
    for index in range(40, 72):
        name = f"P{index // 2}/P{index // 2}_{index % 2 + 1:04}.jpg"
        coordinates = save_face(index, directory / "lfw" / name, DANTONE_ORDER)
        rows.append(" ".join([name, "0 0 176 176 0 10", *coordinates]))
    (directory / "lfw_ffd_ann.txt").write_text("\n".join(rows))
    folds = [f"P{x} 1 2\nP{x + 1} 1 P{x} 2\n" for x in (20, 22, 32, 34)]
    (directory / "pairsDevTrain.txt").write_text(f"1\n{folds[0]}")
    (directory / "pairsDevTest.txt").write_text(f"1\n{folds[1]}")
    (directory / "pairs.txt").write_text(f"2 1\n{folds[2]}{folds[3]}")


@pytest.mark.usefixtures("fake_detector")
@pytest.mark.filterwarnings("ignore:Only one class")  # no fit fails, so the AUC is undefined
@pytest.mark.slow
def test_command_trains_on_the_training_split_and_measures_on_the_rest(cli, monkeypatch):
    monkeypatch.setattr("grabtorch.landmarks.regression._CELL_FEATURE_COUNT", 2)
    write_muct(Path("muct"))
    write_lfw(Path("lfw_home"))
    arguments = ["train-landmarks", "--muct", "muct", "--lfw", "lfw_home", "--out", "model"]
    status, output = cli(*arguments)
    assert status == 0, output
    assert re.search(r"LFW View 2.*\(6\)", output)
    assert re.search(r"MUCT.*\(4\)", output)

    landmarker = load_landmarker("model")
    # The two images of View 2's people that are in no pair are not trained on either.
    assert re.search("on 36 photos.* on 24 LFW", landmarker.trained_on)
    samples = [FACES.render(i // 2, FACES.view(i), i, dense=True) for i in range(72, 80)]
    images, expected = map(torch.stack, zip(*samples, strict=True))
    initial = landmarker.cascade.shape.align_mean_shape(expected) + torch.tensor([4.0, -4.0])
    actual = landmarker(images, initial).landmarks
    initial_error = compute_point_errors(initial, expected).mean()
    assert compute_point_errors(actual, expected).mean() < 0.75 * initial_error

    stored = Path("model").read_bytes()
    monkeypatch.delattr("grabtorch.landmarks.training.splits.train_cascade")
    assert cli(*arguments, "--measure-only")[0] == 0
    assert Path("model").read_bytes() == stored


def test_missing_muct_is_reported(cli):
    Path("empty").mkdir()
    status, output = cli("train-landmarks", "--muct", "empty", "--out", "model")
    assert status != 0
    assert "no MUCT in empty" in output
