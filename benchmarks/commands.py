"""Times each command from start to exit, on every core, and checks what it wrote.

It needs the face detector: see "Finding faces" in docs/commands.md.
"""

import argparse
import json
import os
import shlex
import shutil
import tempfile
from pathlib import Path

import torch
from harness import ProcessResult, measure_statement, run_python
from PIL import Image
from results import Row
from session import Session

import grabtorch

PERSON_COUNT, IMAGES_PER_PERSON = 26, 5
IMAGE_COUNTS = (130, 1300, 13_000, 130_000)
OPENCV_SCRIPT = Path(__file__).parent / "baselines/opencv_extract.py"
DECODING_SCRIPT = """
import concurrent.futures, pathlib, sys, grabtorch
paths, read_image = sorted(pathlib.Path(sys.argv[1]).rglob("*.jpg")), grabtorch.read_image
def decode_batch(start):
    for path in paths[start : start + 32]:
        read_image(path)
with concurrent.futures.ThreadPoolExecutor(int(sys.argv[2])) as executor:
    list(executor.map(decode_batch, range(0, len(paths), 32)))
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    help_text = "LFW's directory of people, to compare `extract` with OpenCV on its files"
    parser.add_argument("--lfw", type=Path, metavar="DIRECTORY", help=help_text)
    help_text = "one more command line to time, such as 'compare best'; may be repeated"
    parser.add_argument("--command", action="append", default=[], help=help_text)


def record_process(session: Session, name: str, result: ProcessResult) -> ProcessResult:
    session.add_row(Row("commands", name, "seconds", result.seconds))
    session.add_row(Row("commands", name, "peak_megabytes", result.peak_megabytes))
    return result


def measure_command(
    session: Session, name: str, *arguments: object, needs_warm_up: bool = False
) -> ProcessResult:
    """Runs `grabtorch ARGUMENTS`. A warm-up run compiles the kernels that are not yet cached."""
    if needs_warm_up and not session.options.quick:
        run_python("-m", "grabtorch", *arguments)
    return record_process(session, name, run_python("-m", "grabtorch", *arguments))


def write_images(root: Path, counts: tuple[int, ...]) -> torch.Tensor:
    """Writes `root/COUNT`, a directory of 250×250 colour JPEG files, for each of `counts`.

    Returns the `FACE_POINTS` of the first directory. The others hold links to its files.
    """
    points = []
    faces = grabtorch.RenderedFaces(PERSON_COUNT, IMAGES_PER_PERSON, yaw=15)
    for index, (pixels, face_points, person) in enumerate(faces):
        directory = root / str(counts[0]) / f"{person:02}"
        directory.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(pixels.numpy()).resize((250, 250), Image.Resampling.BICUBIC)
        image.convert("RGB").save(directory / f"{index % IMAGES_PER_PERSON}.jpg", quality=90)
        points.append((face_points + 0.5) * 250 / len(pixels) - 0.5)
    for count in counts[1:]:
        (root / str(count)).mkdir()
        for index in range(10):
            source, copy = root / str(count // 10), root / str(count) / str(index)
            if count == IMAGE_COUNTS[-1]:
                copy.symlink_to(source)
            else:  # the baseline scripts do not follow symbolic links
                shutil.copytree(source, copy, copy_function=os.link)
    return torch.stack(points)


def measure_face_commands(session: Session, root: Path, true_points: torch.Tensor) -> None:
    gallery, table = root / str(IMAGE_COUNTS[0]), root / "points.csv"
    images = [gallery / "00/0.jpg", gallery / "00/1.jpg"]
    output = measure_command(session, "`verify`", "verify", *images, needs_warm_up=True).output
    assert output.startswith("same person")
    eye_distances = grabtorch.eye_centres(true_points).diff(dim=1).norm(dim=-1)
    for count in IMAGE_COUNTS[:2]:
        name = f"`landmarks`, {count:,} images"
        result = measure_command(session, name, "landmarks", root / str(count), "--out", table)
        names = [line.split(",")[0] for line in table.read_text().splitlines()[-len(true_points) :]]
        errors = (grabtorch.read_points(table, names)[:, :10] - true_points).norm(dim=-1)
        assert (errors / eye_distances).mean() < 0.08
    name = f"Images a second of `landmarks` on {count:,}, start-up included"
    session.check_target(name, count / result.seconds, ">= 50")
    for count in IMAGE_COUNTS[:2]:
        name = f"`identify`, {count:,} probes, gallery of {IMAGE_COUNTS[0]}"
        result = measure_command(session, name, "identify", gallery, root / str(count), "--top", 1)
        assert result.output.splitlines()[-2].endswith("25/4.jpg: 25")
    figure = root / "show.png"
    measure_command(session, "`show`", "show", images[0], "--out", figure, needs_warm_up=True)
    assert Image.open(figure).width == 1000


def measure_training_commands(session: Session, root: Path) -> None:
    features = {"scales": [3, 9], "patterns": "uniform", "norm": "sqrt"}
    learned = {"name": "learned", "features": features, "metric": {"dimensions": 50}, "learn": {}}
    config, model = root / "config.yaml", root / "model.safetensors"
    for people in (40,) if session.options.quick else (40, 400):
        data = {"rendered": {"people": people, "yaw": 10, "light": 20}, "folds": 2}
        config.write_text(json.dumps({"data": data, "methods": [{"name": "svm"}, learned]}))
        name = f"`compare`, two methods, rendering {4 * people:,} images"
        measure_command(session, name, "compare", config, "--out", root, needs_warm_up=people == 40)
        assert json.loads((root / "results.json").read_text())["results"][1]["auc"] > 0.6
        name = f"`train`, rendering {4 * people:,} images"
        measure_command(session, name, "train", config, "--out", model)
        assert grabtorch.load_model(model).descriptor.weights.local_logits.any()


def measure_extraction(session: Session, root: Path, counts: tuple[int, ...]) -> None:
    path, shards, peaks = root / "features.npz", root / "shards", []
    for count in counts[:3]:
        name = f"`extract` to one file, {count:,} images"
        measure_command(session, name, "extract", root / str(count), "--out", path)
        features = grabtorch.FeatureFile(path)
        last_image = grabtorch.read_image(root / str(count) / features.paths[-1])
        assert len(features) == count
        assert torch.equal(features[-1], grabtorch.grab_histograms(last_image, [9]))
    small_count, large_count = counts if session.options.quick else counts[1::2]
    for count in (small_count, large_count):
        name = f"`extract` to shards, 59 bins, {count:,} images"
        arguments = ["extract", root / str(count), "--out", shards, "--patterns", "uniform"]
        peaks.append(measure_command(session, name, *arguments).peak_megabytes)
        assert len(grabtorch.FeatureFile(shards)) == count
        shutil.rmtree(shards)
    name = f"Peak memory of `extract` on {large_count:,} images over that on {small_count:,}"
    session.check_target(name, peaks[1] / peaks[0], "<= 1.1")


def measure_extraction_baselines(session: Session, root: Path, directory: Path) -> None:
    source = "LFW's" if session.options.lfw else "rendered"
    files = f"{source} {sum(1 for _ in directory.rglob('*.jpg')):,} files"
    arguments = ["extract", directory, "--out", root / "shards"]
    run_python(
        "-m", "grabtorch", "extract", root / str(IMAGE_COUNTS[0]), "--out", root / "warm.npz"
    )
    own_seconds = measure_command(session, f"`extract` to shards, {files}", *arguments).seconds
    result = run_python("-c", DECODING_SCRIPT, directory, session.thread_count)
    record_process(session, f"`read_image` alone, {files}", result)
    name = f"Time of `extract` over that of `read_image` alone, {files}"
    session.check_target(name, own_seconds / result.seconds, "<= 1.2")
    for thread_count, target in {session.thread_count: "", 1: ">= 4"}.items():
        seconds = run_python(OPENCV_SCRIPT, directory, root / "lbph.bin", thread_count).seconds
        threads = "one thread" if thread_count == 1 else f"{thread_count} threads"
        baseline = f"`cv2.imread` and LBPH, {threads}"
        row = Row("baselines", f"`extract` to shards, {files}", "seconds", seconds, None, baseline)
        session.add_row(row)
        session.add_row(row._replace(metric="speedup", value=seconds / own_seconds, target=target))


def run_suite(session: Session) -> None:
    if session.options.cases:
        if session.is_selected("`extract`"):
            with tempfile.TemporaryDirectory() as directory:
                root, counts = Path(directory), IMAGE_COUNTS[: 2 if session.options.quick else 3]
                write_images(root, counts)
                images = session.options.lfw or root / str(counts[-1])
                measure_extraction_baselines(session, root, images)
        return
    seconds = min(measure_statement("import grabtorch; grabtorch.GRAB")[0] for _ in range(2))
    session.check_target("Seconds to import `grabtorch.GRAB`, after torch", seconds, "<= 0.3")
    seconds = min(run_python("-m", "grabtorch", "--help").seconds for _ in range(3))
    session.check_target("Seconds of `grabtorch --help`", seconds, "<= 1")
    counts = IMAGE_COUNTS[:2] if session.options.quick else IMAGE_COUNTS
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        measure_face_commands(session, root, write_images(root, counts))
        measure_training_commands(session, root)
        measure_extraction(session, root, counts)
        measure_extraction_baselines(
            session, root, session.options.lfw or root / str(counts[:3][-1])
        )
    for command in session.options.command:
        print(measure_command(session, f"`{command}`", *shlex.split(command)).output)
