import functools
import hashlib
import http.server
import shutil
import tarfile
import threading

import numpy as np
import pytest
import torch
from PIL import Image

import grabtorch.data.lfw.dataset
from grabtorch import load_lfw
from grabtorch.data.pairs import Pairs
from grabtorch.face.points import FACE_POINTS, eye_centres
from grabtorch.pipeline.config.schema import Faces
from grabtorch.pipeline.face_preprocessing import add_face_points
from grabtorch.pipeline.progress import Progress


def summarize_dataset(dataset):
    pairs = Pairs.join([*dataset.development, *dataset.folds])
    points = dataset.points is not None and dataset.points.nan_to_num().tolist()
    return dataset.names, pairs.photos.tolist(), pairs.same.tolist(), points


def test_pairs_folds_and_points(lfw):
    dataset = load_lfw(lfw)
    assert [len(fold) for fold in (*dataset.development, *dataset.folds)] == [24] * 5
    last = dataset.folds[2]
    assert last.same.tolist() == [True] * 12 + [False] * 12
    assert [dataset.names[i] for i in last.photos[-1]] == [
        "Person_45/Person_45_0002.jpg",
        "Person_43/Person_43_0003.jpg",
    ]
    _, left, top, *_ = (lfw / "lfw_ffd_ann.txt").read_text().splitlines()[6].split()
    points = dict(zip(FACE_POINTS, dataset.points[1].tolist(), strict=True))
    assert points["upper_lip"] == [int(left) + 64, int(top) + 84]
    assert points["right_eye_outer"] == [int(left) + 94, int(top) + 44]
    expected = [np.array(Image.open(lfw / "lfw" / dataset.names[i])) for i in (0, 5)]
    np.testing.assert_array_equal(dataset.read([0, 5]), expected)


def test_unannotated_images_get_fitted_landmarks(lfw):
    assert (~load_lfw(lfw).annotated).nonzero().tolist() == [[0]]
    filled = add_face_points(load_lfw(lfw), Faces(), len(FACE_POINTS), Progress(quiet=True))
    assert (filled.faces.unannotated_count, bool(filled.annotated.all())) == (1, True)
    assert torch.equal(filled.points[1:], load_lfw(lfw).points[1:])
    assert load_lfw(lfw, annotations=False).points is None


def test_unrestricted_protocol_reads_people_txt(lfw):
    shutil.copytree(lfw / "lfw/Person_00", lfw / "lfw/Unpaired")
    (lfw / "people.txt").write_text("3\n0\n1\nUnpaired\t3\n0\n")
    dataset = load_lfw(lfw, all_photos=True)
    for fold, expected in enumerate([{"3", "4", "U"}, {"2", "4"}]):
        allowed = (dataset.get_training_set([fold]).labels >= 0).nonzero()
        assert {dataset.names[i].removeprefix("Person_")[0] for i in allowed} == expected


def test_kaggle_csv_layout_gives_the_same_dataset(lfw):
    expected = summarize_dataset(load_lfw(lfw))
    for table in list(lfw.glob("pairs*.txt")):
        rows = [line.split() for line in table.read_text().splitlines()[1:]]
        kinds = {"": (3, 4)} if table.stem == "pairs" else {"match": (3,), "mismatch": (4,)}
        for kind, lengths in kinds.items():
            lines = [",".join([*row, ""][:4]) for row in rows if len(row) in lengths]
            text = "\r\n".join(["name,imagenum1,imagenum2,", *lines])
            (lfw / f"{kind}{table.stem}.csv").write_text(text)
        table.unlink()
    (lfw / "lfw-deepfunneled").mkdir()
    (lfw / "lfw").rename(lfw / "lfw-deepfunneled/lfw-deepfunneled")
    assert (
        summarize_dataset(load_lfw(lfw))
        == summarize_dataset(load_lfw(lfw / "pairs.csv"))
        == expected
    )


def test_directory_layouts_give_the_same_dataset(lfw, tmp_path):
    expected = summarize_dataset(load_lfw(lfw))
    assert (
        summarize_dataset(load_lfw(tmp_path))
        == summarize_dataset(load_lfw(lfw / "lfw"))
        == expected
    )
    torchvision = shutil.copytree(lfw, tmp_path / "root" / "lfw-py")
    assert summarize_dataset(load_lfw(torchvision.parent)) == expected
    for table in lfw.glob("*.txt"):
        table.rename(lfw / "lfw" / table.name)
    assert summarize_dataset(load_lfw(lfw / "lfw")) == expected


@pytest.mark.parametrize("separator", [" ", ",", ";"])
def test_windows_text_files_give_the_same_dataset(lfw, separator):
    expected = summarize_dataset(load_lfw(lfw))
    for table in lfw.glob("*.txt"):
        text = table.read_text().replace("\t", separator).replace("/", "\\")
        table.write_text(text.replace("\n", "\n\n"), encoding="utf-8-sig", newline="\r\n")
    assert summarize_dataset(load_lfw(lfw)) == expected


@pytest.mark.parametrize(
    ("name", "line", "text", "message"),
    [
        ("pairs.txt", 3, "Person_20 1 9", r"pairs.txt, line 3: no such image: .*Person_20_0009"),
        ("pairs.txt", 4, "Person_20 one 2", r"line 4: expected NAME N M"),
        ("pairs.txt", 2, "", "71 pairs, but its header gives 72"),
        ("pairsDevTest.txt", 1, "LFW pairs", "line 1: expected the numbers"),
        ("lfw_ffd_ann.txt", 8, "a/b.jpg 1 2 3", "line 8: expected an image and 26 numbers"),
        ("lfw_ffd_ann.txt", 7, "a/b.jpg" + " nan" * 26, "line 7: expected"),
        ("lfw_ffd_ann.txt", 9, "a/b.jpg" + " 10" * 26, "line 9: the eyes of a/b.jpg coincide"),
    ],
)
def test_error_names_the_invalid_line(lfw, name, line, text, message):
    lines = (lfw / name).read_text().splitlines()
    lines[line - 1] = text
    (lfw / name).write_text("\n".join(lines))
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        load_lfw(lfw)


@pytest.fixture
def mirror(lfw, tmp_path, monkeypatch):
    """Serves the miniature LFW on loopback in place of LFW's mirror, and lists the requests."""
    with tarfile.open(lfw / "lfw.tgz", "w:gz", compresslevel=1) as archive:
        archive.add(lfw / "lfw", "lfw")
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=lfw))
    remotes = [
        remote._replace(
            url=f"http://127.0.0.1:{server.server_port}/{remote.name}",
            sha256=hashlib.sha256((lfw / remote.name).read_bytes()).hexdigest(),
        )
        for remote in grabtorch.data.lfw.dataset.REMOTES
    ]
    monkeypatch.setattr(grabtorch.data.lfw.dataset, "REMOTES", remotes)
    monkeypatch.setenv("GRABTORCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("time.sleep", lambda _: None)  # between attempts
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("GRABTORCH_DATA", raising=False)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield requests
    server.shutdown()
    server.server_close()


def test_downloads_once_with_progress(mirror, lfw, capsys):
    assert summarize_dataset(load_lfw())[:3] == summarize_dataset(load_lfw(lfw))[:3]
    assert "100%" in capsys.readouterr().err
    assert torch.equal(load_lfw().read([3]), load_lfw(lfw).read([3]))
    assert len(mirror) == 4


def test_checksum_error_names_url_hash_and_destination(mirror, lfw, tmp_path):
    (lfw / "lfw.tgz").write_bytes(b"truncated")
    with pytest.raises(OSError, match="checksum does not match") as error:
        load_lfw()
    destination = tmp_path / "cache" / "lfw_home" / "lfw.tgz"
    expected = (*grabtorch.data.lfw.dataset.REMOTES[3], destination)
    assert all(str(part) in str(error.value) for part in expected)
    assert sorted(path.suffix for path in destination.parent.glob("[!.]*")) == [".txt"] * 3


def test_grabtorch_data_takes_precedence_over_downloading(mirror, lfw, monkeypatch):
    monkeypatch.setenv("GRABTORCH_DATA", str(lfw.parent))
    assert summarize_dataset(load_lfw()) == summarize_dataset(load_lfw(lfw))
    assert not mirror


def test_real_lfw(real_data):
    dataset = load_lfw(real_data / "lfw_home")
    sizes = [len(part) for part in (*dataset.development, *dataset.folds)]
    assert sizes == [2200, 1000, *[600] * 10]
    missing = [dataset.names[i] for i in (~dataset.annotated).nonzero()]
    assert missing == ["AJ_Cook/AJ_Cook_0001.jpg"]
    mean = eye_centres(dataset.points).nanmean(0)
    torch.testing.assert_close(
        mean, torch.tensor([[102.8, 113.3], [144.3, 112.5]]), atol=0.25, rtol=0
    )
