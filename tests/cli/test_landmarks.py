import csv
from pathlib import Path

import pytest
from PIL import Image

import grabtorch
from grabtorch import RenderedFaces, View
from grabtorch.face.points import compute_point_errors
from grabtorch.pipeline.config.schema import Faces
from grabtorch.pipeline.face_preprocessing import read_given_points


@pytest.mark.usefixtures("fake_detector")
def test_command_writes_a_row_for_each_image_and_reports_failures(cli):
    face, expected = RenderedFaces().render(0, View(yaw=10))
    Path("in").mkdir()
    Image.fromarray(face.numpy()).save("in/=a.png")
    Image.fromarray(face.numpy()).resize((880, 880)).save("in/large.bmp")
    Image.new("L", (90, 90)).save("in/blank.png")
    Path("in/corrupt.jpg").write_text("no")
    status, output = cli("landmarks", "in", "--out", "p.csv")
    assert status == 1
    assert all(text in output for text in ("no face found in in/blank.png", "image in/corrupt.jpg"))
    rows = list(csv.DictReader(Path("p.csv").read_text().splitlines()))
    assert [row["image"] for row in rows] == ["'=a.png", "blank.png", "corrupt.jpg", "large.bmp"]
    assert (rows[1]["confidence"], rows[1]["nose_tip_x"]) == ("0.0", "")
    small, large, blank = grabtorch.read_points("p.csv", ["=a.png", "large.bmp", "blank.png"])
    assert compute_point_errors(small, expected) < 0.08
    assert compute_point_errors((large - 2) / 5, small) < 0.03
    assert blank.isnan().all()


def test_output_applies_only_to_its_own_images_among_those_of_the_same_names(cli):
    for directory, person in (("gallery", 0), ("probe", 1)):
        Path(directory).mkdir()
        face, _ = RenderedFaces().render(person, View(yaw=20 * person))
        Image.fromarray(face.numpy()).save(f"{directory}/1.png")
    assert cli("landmarks", "gallery", "--out", "g.csv", "--detect", "none")[0] == 0
    files = [Path("gallery/1.png"), Path("probe/1.png")]
    points = read_given_points(Faces(landmarks="g.csv"), files)
    assert points.isfinite().flatten(1).any(1).tolist() == [True, False]
    status, output = cli("landmarks", "probe", "--landmarks", "g.csv", "--out", "p.csv")
    assert (status, "1.png describes" in output) == (1, True)
