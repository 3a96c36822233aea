import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from grabtorch import (
    FeatureFile,
    Recognizer,
    RenderedFaces,
    grab_histograms,
    load_model,
    read_image,
)
from grabtorch.pipeline import extraction, extractors
from grabtorch.pipeline.devices import get_default_device

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 24), np.uint8)


def test_a_directory_is_written_in_sorted_order_with_its_settings(cli):
    images = {f"{'b a'[i % 3]}x/é {i}.PNG": np.roll(PIXELS, i)[: 20 - i % 5] for i in range(99)}
    for name, pixels in images.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(Path("in", name))
    Path("in/._hidden.png").write_text("not an image")
    assert (
        cli("extract", "in", "--out", "f.npz", "--scales", "[3, [7, 9]]", "--grid", "[2, 3]")[0]
        == 0
    )
    with np.load("f.npz") as stored:
        assert stored["paths"].tolist() == sorted(images)
        expected = [
            grab_histograms(torch.tensor(images[n]), [3, (7, 9)], grid=(2, 3))
            for n in sorted(images)
        ]
        np.testing.assert_allclose(stored["features"], torch.stack(expected), rtol=1e-6)
        assert stored["format_version"] == 1
        assert json.loads(str(stored["settings"]))["grid"] == [2, 3]


def test_invalid_images_are_reported_and_the_others_are_written(cli):
    Image.fromarray(PIXELS).save("valid.png")
    Image.fromarray(PIXELS[:4]).save("small.png")
    Image.fromarray(np.full((9, 9), np.nan, np.float32)).save("nan.tif")
    Path("corrupt.png").write_bytes(Path("valid.png").read_bytes()[:99])
    status, output = cli("extract", ".", "--out", "f.npz")
    assert status == 1
    assert all(
        text in output
        for text in ("image corrupt.png", "small.png: grid (8, 8)", "nan.tif has a NaN")
    )
    with np.load("f.npz") as stored:
        assert stored["paths"].tolist() == ["valid.png"]
        assert stored["failed"].tolist() == ["corrupt.png", "nan.tif", "small.png"]
    expected = Path("f.npz").read_bytes()
    assert cli("extract", "corrupt.png", "--out", "f.npz")[0] == 1
    assert Path("f.npz").read_bytes() == expected


@pytest.fixture
def decoded_stems(cli, monkeypatch):
    """Writes ten images, for shards of three, and lists the files that are decoded."""
    Path("in").mkdir()
    for index in range(10):
        Image.fromarray(np.roll(PIXELS, index)).save(f"in/{index}.bmp")
    stems = []
    monkeypatch.setattr(extraction, "_SHARD_ROWS", 3)
    monkeypatch.setattr(
        extractors, "read_image", lambda f, **_: stems.append(f.stem) or read_image(f)
    )
    return stems


def assert_up_to_date(output_path, scale=9):
    stored = pickle.loads(pickle.dumps(FeatureFile(output_path)))
    assert stored.paths == sorted(path.name for path in Path("in").iterdir())
    for name, row in zip(stored.paths, stored, strict=True):
        assert torch.equal(row, grab_histograms(read_image(Path("in", name)), [scale]))


@pytest.mark.parametrize("output_path", ["shards", "f.NPZ"])
def test_an_interrupted_job_resumes(cli, decoded_stems, monkeypatch, output_path):
    write = extraction._ExtractionJob._write_shard

    def interrupt_third_shard(job, index, *rest):
        if index == 2:
            raise KeyboardInterrupt
        write(job, index, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(extraction._ExtractionJob, "_write_shard", interrupt_third_shard)
        assert cli("extract", "in", "--out", output_path)[0] == 130
    with pytest.raises((ValueError, FileNotFoundError)):
        FeatureFile(output_path)
    decoded_stems.clear()
    assert cli("extract", "in", "--out", output_path)[0] == 0
    assert sorted(decoded_stems) == list("6789")
    assert_up_to_date(output_path)
    assert sorted(path.name for path in Path().iterdir()) == sorted(["in", output_path])


def test_stale_shards_are_recomputed(cli, decoded_stems):
    cli("extract", "in", "--out", "shards")
    decoded_stems.clear()
    original = Path("in/4.bmp").stat()
    Image.fromarray(255 - PIXELS).save("in/4.bmp")  # the same size, and then the same timestamps
    os.utime("in/4.bmp", ns=(original.st_atime_ns, original.st_mtime_ns))
    cli("extract", "in", "--out", "shards")
    assert sorted(decoded_stems) == list("345")
    assert_up_to_date("shards")
    Path("in/9.bmp").unlink()
    cli("extract", "in", "--out", "shards", "--scales", "[3]")
    assert_up_to_date("shards", 3)
    assert len(list(Path("shards").glob("*.npz"))) == 3


def test_symbolic_links_are_followed_except_for_cycles(cli, decoded_stems):
    Path("links").mkdir()
    for name, target in (("a", "../in"), ("b", "../in"), ("cycle", ".")):
        Path("links", name).symlink_to(target)
    assert "20 of 20" in cli("extract", "links", "--out", "f.npz")[1]


@pytest.mark.usefixtures("fake_detector")
def test_a_changed_model_gives_new_features(cli):
    Image.fromarray(RenderedFaces()[0][0].numpy()).save("face.png")
    model = load_model("learned-scales").to(get_default_device())  # where the command runs it
    for _ in range(2):
        model.descriptor.mean += 1
        model.save("m.safetensors")
        assert cli("extract", "face.png", "--out", "shards", "--model", "m.safetensors")[0] == 0
        expected = Recognizer(model).embed("face.png").cpu()
        torch.testing.assert_close(FeatureFile("shards")[0], expected)
