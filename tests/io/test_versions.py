import numpy as np
import pytest
import torch

from grabtorch import FeatureFile, load_landmarker, mean_shape, read_points
from grabtorch.io import weights
from grabtorch.io.point_files import write_points

FACE = (50 * mean_shape() + 100).round()


def write_point_file(path, version):
    write_points(path, [("a.jpg", 1.0, FACE)])
    path.write_text(path.read_text().rstrip().removesuffix("1") + version)


@pytest.mark.parametrize("version", ["1", "1.0", "01", ""])
def test_point_file_version_is_compared_as_a_number(tmp_path, version):
    write_point_file(tmp_path / "points.csv", version)
    assert torch.equal(read_points(tmp_path / "points.csv", ["a.jpg"])[0], FACE)


def test_every_format_rejects_a_newer_version(tmp_path, monkeypatch):
    write_point_file(tmp_path / "points.csv", "02")
    np.savez(tmp_path / "features.npz", format_version=2)
    (tmp_path / "index.json").write_text('{"format_version": 2}')
    with monkeypatch.context() as patch:
        patch.setattr(weights, "FORMAT_VERSION", 3)
        weights.save_weights(tmp_path / "weights", {}, {})
    readers = {
        tmp_path / "points.csv": lambda path: read_points(path, ["a.jpg"]),
        tmp_path / "features.npz": FeatureFile,
        tmp_path: FeatureFile,
        tmp_path / "weights": load_landmarker,
    }
    for path, read_file in readers.items():
        with pytest.raises(ValueError, match="upgrade grabtorch") as error:
            read_file(path)
        version = 3 if path.name == "weights" else 2
        assert str(error.value).startswith(str(path))
        assert f"has format version {version}, but at most {version - 1}" in str(error.value)
