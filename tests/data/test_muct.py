import torch
from PIL import Image

from grabtorch import LANDMARKS, mean_shape
from grabtorch.data.muct import load_muct
from grabtorch.face.point_schemes import MUCT


def test_unannotated_images_are_omitted_and_twins_share_a_label(tmp_path):
    names, expected = ["i001qa-fn", "i002qa-fn", "i247qa-fn", "i248qa-fn"], 50 * mean_shape() + 100
    for name in names:
        Image.new("L", (8, 8)).save(tmp_path / f"{name}.jpg")
    cells = [str(x) for name in MUCT for x in expected[LANDMARKS.index(name)].tolist()]
    rows = [",".join([name, *cells]) for name in names if name != "i002qa-fn"]
    (tmp_path / "muct76-opencv.csv").write_text("\n".join(rows))
    files, shapes, labels = load_muct(tmp_path)
    assert [file.stem for file in files] == ["i001qa-fn", "i247qa-fn", "i248qa-fn"]
    assert labels == [1, 247, 247]
    torch.testing.assert_close(shapes, expected.expand(3, -1, -1))
