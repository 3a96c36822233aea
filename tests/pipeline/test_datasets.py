"""A data set is recognized by its content."""

import shutil
from pathlib import Path

import pytest

from grabtorch.pipeline.config.schema import Data
from grabtorch.pipeline.datasets import open_dataset
from grabtorch.pipeline.progress import Progress


def open_path(path):
    return open_dataset(Data(path=str(path)), [], Progress(quiet=True), needs_folds=False)


def write_own_pairs(path, prefix):
    first, second = (f"{prefix}Person_0{x}/Person_0{x}_000" for x in (0, 1))
    path.write_text(f"{first}1.jpg {first}2.jpg 1\n{first}1.jpg {second}1.jpg 0\n")


@pytest.mark.parametrize("prefix", ["lfw/", ""])
def test_own_pairs_txt_is_not_lfw(lfw, prefix):
    for path in lfw.glob("*.txt"):
        path.unlink()
    write_own_pairs(path := lfw / ("pairs.txt" if prefix else "lfw/pairs.txt"), prefix)
    assert open_path(path).identifier == "pairs/pairs.txt"
    assert open_path(lfw / "lfw").identifier == "directory/lfw"


def test_own_files_in_a_copy_of_lfw_do_not_affect_each_other(lfw):
    expected = open_path(lfw).names
    write_own_pairs(lfw / "pairs.csv", "lfw/")
    shutil.copytree(lfw / "lfw/Person_00", lfw / "mine/Ann")
    (lfw / "people.txt").write_text("Ann\nBo\n")
    (lfw / "lfw/montage.png").touch()
    assert open_path(lfw / "pairs.csv").identifier == "pairs/pairs.csv"
    assert open_path(lfw / "mine").identifier == "directory/mine"
    assert open_path(lfw).names == open_path(lfw / "pairs.txt").names == expected


@pytest.mark.parametrize(
    ("missing_name", "message"),
    [
        ("pairsDevTrain.txt", "LFW is incomplete: add pairsDevTrain.txt;"),
        ("pairs.txt", "LFW is incomplete: add pairs.txt;"),
        ("lfw/Person_21", "Person_21_0001.jpg. This copy of LFW is incomplete"),
        ("lfw", "This copy of LFW is incomplete"),
    ],
)
def test_incomplete_copy_of_lfw_is_explained(lfw, missing_name, message):
    (shutil.rmtree if missing_name.startswith("lfw") else Path.unlink)(lfw / missing_name)
    with pytest.raises(FileNotFoundError, match=message):
        open_path(lfw)


def test_other_list_in_the_format_of_lfw_is_explained(lfw):
    with pytest.raises(ValueError, match="give LFW's directory"):
        open_path(lfw / "pairsDevTest.txt")


def test_unreadable_images_of_a_directory_are_listed_and_change_nothing(lfw, tmp_path, capsys):
    directory = shutil.move(lfw / "lfw", tmp_path / "people")
    expected, content = (
        open_path(directory),
        (directory / "Person_00/Person_00_0001.jpg").read_bytes(),
    )
    (directory / "Person_00/truncated.jpg").write_bytes(content[: len(content) // 2])
    (directory / "Person_01/empty.png").touch()
    actual = open_dataset(Data(path=str(directory)), [], Progress())
    assert actual.names == expected.names
    assert [x.photos.tolist() for x in actual.folds] == [x.photos.tolist() for x in expected.folds]
    output = capsys.readouterr().err
    assert all(name in output for name in ("truncated.jpg", "empty.png"))
