"""What each command that writes does to earlier results, to other files, and to other jobs."""

import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from jobs import list_hidden_paths, read_files, suspend_job
from matplotlib.figure import Figure
from PIL import Image

from grabtorch import FeatureFile, grab_histograms, read_image
from grabtorch.experiments import visualization
from grabtorch.io.outputs import lock_output
from grabtorch.pipeline import extraction

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

WRITE_SHARD = "grabtorch.pipeline.extraction._ExtractionJob._write_shard"
EXTRACT_OUTPUTS = pytest.mark.parametrize("output_path", ["shards", "f.npz"])


@pytest.fixture(autouse=True)
def _write_inputs(cli, monkeypatch):
    """Writes six images, for shards of two."""
    monkeypatch.setattr(extraction, "_SHARD_ROWS", 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    Path("in").mkdir()
    for index, pixels in enumerate(
        np.random.default_rng(0).integers(0, 256, (6, 40, 40), np.uint8)
    ):
        Image.fromarray(pixels).save(f"in/{index}.png")


def build_extract_command(output_path, scale=3):
    return ["extract", "in", "--out", output_path, "--scales", f"[{scale}]"]


def assert_has_features(output_path, scale):
    images = torch.stack([read_image(file) for file in sorted(Path("in").iterdir())])
    assert torch.equal(
        torch.stack(list(FeatureFile(output_path))), grab_histograms(images, [scale])
    )


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("extract in --out out", "out/index.json"),
        ("extract in --out out", "out/shard-000000.npz"),
        ("extract in --out out", "out/shard-000007.npz"),
        ("extract in --out mine.npz", "mine.npz"),
        ("landmarks in --detect none --out mine.csv", "mine.csv"),
        ("show --out mine.svg", "mine.svg"),
        ("show in/0.png --detect none --out in/0.png", "in/0.png"),
    ],
)
def test_a_file_of_the_user_is_refused_and_unchanged(cli, command, path):
    Path(path).parent.mkdir(exist_ok=True)
    if path.endswith(".npz"):
        np.savez(path, features=np.ones((2, 3)), labels=[0, 1])
    elif not Path(path).exists():
        Path(path).write_text('{"format_version": 1, "shards": 9, "results": "mine"}')
    expected = read_files()
    status, output = cli(*command.split())
    assert (status, f"refusing to replace {path}" in output) == (1, True), output
    assert read_files() == expected


@pytest.mark.parametrize("name", ["index.json", "shard-000001.npz", "shard-000007.npz"])
def test_a_file_of_the_user_among_finished_shards_is_refused(cli, name):
    cli(*build_extract_command("out"))
    with Path("out", name).open("wb") as file:
        np.savez(file, labels=[0, 1])
    expected = read_files()
    assert cli(*build_extract_command("out", 9))[0] == 1
    assert read_files() == expected


def test_a_truncated_shard_is_recomputed(cli):
    cli(*build_extract_command("out"))
    shard = Path("out/shard-000001.npz")
    shard.write_bytes(shard.read_bytes()[:999])
    assert cli(*build_extract_command("out"))[0] == 0
    assert_has_features("out", 3)


def test_an_empty_file_and_the_target_of_a_link_are_replaced(cli):
    Path("target.npz").touch()
    Path("link.npz").symlink_to("target.npz")
    assert cli(*build_extract_command("link.npz"))[0] == 0
    assert Path("link.npz").is_symlink()
    assert_has_features("target.npz", 3)


@EXTRACT_OUTPUTS
@pytest.mark.parametrize("failure_count", [1, 6])
def test_failed_images_do_not_remove_their_earlier_features(cli, output_path, failure_count):
    cli(*build_extract_command(output_path))
    images = read_files("in")
    for name in sorted(images)[:failure_count]:
        Path(name).write_text("corrupt")
    status, output = cli(*build_extract_command(output_path, 9))
    assert (status, "0.png" in output) == (1, True)
    for name, content in images.items():
        Path(name).write_bytes(content)
    assert_has_features(output_path, 3)
    assert cli(*build_extract_command(output_path, 9))[0] == 0
    assert_has_features(output_path, 9)
    assert list_hidden_paths() == []


@EXTRACT_OUTPUTS
def test_a_new_corrupt_image_does_not_block_an_update(cli, output_path):
    cli(*build_extract_command(output_path))
    Path("in/new.png").write_text("corrupt")
    assert cli(*build_extract_command(output_path, 9))[0] == 1
    Path("in/new.png").unlink()
    assert_has_features(output_path, 9)


@pytest.mark.parametrize("failure_count", [1, 2])
def test_failed_images_do_not_remove_their_earlier_landmarks(cli, failure_count):
    for file in sorted(Path("in").iterdir())[2:]:
        file.unlink()
    command = ["landmarks", "in", "--detect", "none", "--out", "p.csv"]
    assert cli(*command)[0] == 0
    for index in range(failure_count):
        Path(f"in/{index}.png").write_text("corrupt")
    expected = read_files()
    status, output = cli(*command)
    assert (status, "cannot read image in/0.png" in output) == (1, True)
    assert read_files() == expected


@EXTRACT_OUTPUTS
def test_an_open_feature_file_gives_the_old_row_or_an_error(cli, output_path):
    cli(*build_extract_command(output_path))
    mapped, unmapped = FeatureFile(output_path), FeatureFile(output_path)
    expected = mapped[0]
    Path("in/0.png").unlink()
    cli(*build_extract_command(output_path))
    assert torch.equal(mapped[0], expected)
    for index in (0, 5):
        with pytest.raises(ValueError, match=f"{output_path}.* has changed since it was opened"):
            unmapped[index]


@pytest.mark.parametrize(
    ("output_path", "function_path", "signal_number", "expected_status"),
    [
        ("shards", WRITE_SHARD, signal.SIGINT, 130),
        ("shards", WRITE_SHARD, signal.SIGKILL, -9),
        ("shards", "numpy.savez", signal.SIGKILL, -9),
        ("f.npz", "grabtorch.io.feature_files._map_features", signal.SIGINT, 130),
        ("f.npz", "grabtorch.io.feature_files._map_features", signal.SIGKILL, -9),
    ],
)
def test_a_stopped_extraction_leaves_the_earlier_features(
    cli, output_path, function_path, signal_number, expected_status
):
    cli(*build_extract_command(output_path))
    with suspend_job(build_extract_command(output_path, 9), function_path, 1) as stop_job:
        status, output = cli(*build_extract_command(output_path, 5))
        assert (status, "locked by another grabtorch job" in output) == (1, True)
        assert stop_job(signal_number) == expected_status
    assert_has_features(output_path, 3)
    status, output = cli(*build_extract_command(output_path, 9))
    assert (status, "Keeping" in output) == (0, True)
    assert_has_features(output_path, 9)
    assert list_hidden_paths() == []


def test_an_extraction_killed_between_renames_is_unreadable_until_it_is_resumed(cli):
    cli(*build_extract_command("shards"))
    with suspend_job(build_extract_command("shards", 9), "os.replace", 3) as stop_job:
        stop_job(signal.SIGKILL)
    with pytest.raises(ValueError, match="run the same extract command"):
        FeatureFile("shards")
    assert "Keeping 3 of 3" in cli(*build_extract_command("shards", 9))[1]
    assert_has_features("shards", 9)


def test_a_rank_that_outlives_rank_0_keeps_the_output_locked(cli):
    with lock_output(Path("f.npz"), rank=1):
        assert "locked by another" in cli(*build_extract_command("f.npz"))[1]


@pytest.mark.parametrize(
    ("command", "function_path"),
    [
        (
            "landmarks in/0.png --detect none --out p.csv",
            "grabtorch.pipeline.landmark_export.write_points",
        ),
        ("show --out s.pdf --scales [3]", "matplotlib.figure.Figure.savefig"),
    ],
    ids=["landmarks", "show"],
)
def test_a_killed_job_leaves_the_earlier_file_and_the_next_one_cleans_up(
    cli, monkeypatch, command, function_path
):
    monkeypatch.setattr(visualization, "_draw_figure", lambda *_: Figure((1, 1)))
    assert cli(*command.split())[0] == 0
    expected = read_files()
    with suspend_job(command.split(), function_path) as stop_job:
        assert "locked by another" in cli(*command.split())[1]
        stop_job(signal.SIGKILL)
    assert read_files().items() > expected.items()
    assert cli(*command.split())[0] == 0
    assert read_files().keys() == expected.keys()
