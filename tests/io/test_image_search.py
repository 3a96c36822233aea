import os

import pytest
from PIL import Image

from grabtorch import read_image
from grabtorch.io.images import find_images

IMAGE = Image.linear_gradient("L").reduce(8)


def test_images_are_found_by_extension_or_content(tmp_path):
    names = ["a.avif", "a.JP2", "a.jfif", "a.pnm", "a.tga", "a.pcx"]
    for name in names:
        IMAGE.save(tmp_path / name)
    for name in ("subject01.happy", "no-extension"):
        IMAGE.save(tmp_path / name, "GIF")
        names.append(name)
    assert find_images(tmp_path)[1] == sorted(names)
    assert {read_image(tmp_path / name).shape for name in names} == {(32, 32)}


def test_each_other_file_is_logged(tmp_path, caplog):
    (tmp_path / "corrupt.jpg").touch()
    skipped_names = ["a.heic", "notes.md", "Thumbs.db", "cloud.pcd", "a.h5"]
    for name in [*skipped_names, ".DS_Store", *(f"{index}.pts" for index in range(25))]:
        (tmp_path / name).write_text("text")
    for name in ("a.pgm.bad", "a.png~", "a.dng"):
        IMAGE.save(tmp_path / name, "TIFF")
        skipped_names.append(name)
    assert find_images(tmp_path)[1] == ["corrupt.jpg"]
    assert all(text in caplog.text for text in [*skipped_names, "0.pts", "and 15 more"])
    assert ".DS_Store" not in caplog.text


@pytest.mark.skipif(os.name != "posix", reason="needs pipes and symbolic links")
def test_special_files_do_not_stop_the_search(tmp_path, caplog):
    os.mkfifo(tmp_path / "pipe.png")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "broken.png").symlink_to("missing")
    assert find_images(tmp_path)[1] == ["broken.png"]
    assert all(name in caplog.text for name in ("pipe.png", "loop"))


@pytest.mark.skipif(os.name != "posix", reason="needs control characters in file names")
def test_extract_lists_each_file_that_it_does_not_read_as_text(cli, tmp_path):
    (directory := tmp_path / "images").mkdir()
    IMAGE.save(directory / "valid.png")
    for name in ("\x1b[2J\n:smile:.png", "\x1b[2J\n:smile:.heic"):
        (directory / name).touch()
    status, output = cli("extract", directory, "--out", "features.npz")
    assert (status, "1 of 2 images" in output, "\x1b" in output) == (1, True, False)
    assert [output.count(rf"\x1b[2J\n:smile:.{x}") for x in ("png", "heic")] == [1, 1]
