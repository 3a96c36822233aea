import pytest
from PIL import Image

from grabtorch import RenderedFaces


@pytest.mark.usefixtures("fake_detector")
def test_show_reports_the_source_of_its_landmarks(cli):
    Image.new("RGB", (90, 70)).save("plain.png")
    Image.fromarray(RenderedFaces()[0][0].numpy()).save("face.png")
    for arguments, source in [
        ([], "rendered"),
        (["face.png", "--scales", "[3, [5, 9]]"], "fitted, with confidence"),
        (["plain.png", "--points", "[[30, 30], [55, 32], [45, 45]]"], "as given"),
    ]:
        status, output = cli("show", *arguments)
        assert (status, source in output) == (0, True)
        assert Image.open("show.png").size[0] == 1000
    assert "no face found in plain.png" in cli("show", "plain.png")[1]
    assert "eyes coincide" in cli("show", "plain.png", "--points", "[[3, 3], [3, 3], [4, 5]]")[1]
