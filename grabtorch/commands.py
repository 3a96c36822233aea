"""The subcommands. Each imports what it needs, so that `--help` loads no torch.

`cli.py` makes a positional argument of each positional parameter, an option of each keyword-only
one, and an option of each field of a dataclass.
"""

import contextlib
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.table import Table

from grabtorch._core.text import escape_text
from grabtorch.pipeline.config.schema import Devices, Experiment, Faces, Features
from grabtorch.pipeline.progress import Progress

_DEFAULT_LANDMARKER_PATH = "runs/landmarks.safetensors"


def _load_experiment(config: str, data: str | None, faces: Faces) -> Experiment:
    from grabtorch.pipeline.config.loading import load_experiment

    experiment = load_experiment(config)
    overrides = {name: value for name, value in vars(faces).items() if value is not None}
    overrides |= {"path": data, "rendered": None, "textures": None} if data else {}
    return replace(experiment, data=replace(experiment.data, **overrides))


def _print_lines(*lines: str) -> None:
    print(*map(escape_text, lines), sep="\n")


def _print_table(rows: list[list[str]]) -> None:
    if rows:
        table = Table(*map(escape_text, rows[0]))
        for row in rows[1:]:
            table.add_row(*map(escape_text, row))
        width = None if sys.stdout.isatty() else 160
        Console(markup=False, highlight=False, emoji=False, width=width).print(table)


def _raise_failures(failures: list[str]) -> None:
    if failures:
        raise ValueError("\n".join(map(escape_text, failures)))


def _check_one_operating_point(threshold: float | None) -> None:
    if threshold is not None:
        raise ValueError("set either --threshold or --false-accept-rate, not both")


def compare(
    config: str = "quickstart", *, faces: Faces, data: str | None = None, out: str | None = None
) -> None:
    """Compare the methods of a config on one data set, and write a report.

    Args:
        config: A YAML file, or the name of a shipped one.
        data: LFW, a directory with a subdirectory for each class, or a CSV file of pairs.
        out: The output directory; if omitted, runs/CONFIG, where earlier results are kept too.
    """
    from grabtorch.experiments.report import files, tables

    experiment = _load_experiment(config, data, faces)
    output_directory = Path(out or Path("runs", Path(config).stem))
    with Progress() as progress:
        summary, report_path = files.run_and_report(
            experiment, output_directory, progress, keeps_previous=not out
        )
    _print_table(tables.build_results_table(summary))
    _print_table(tables.build_differences_table(summary))
    _print_lines(*tables.describe_conditions(summary), f"Report: {report_path}")
    if experiment.data.rendered is not None:
        print("These faces are rendered. For real ones, from LFW (downloaded, or --data PATH):")
        print("  grabtorch compare learned-scales")
    if experiment.data.textures is not None:
        print("These textures are generated. For your own, with a subdirectory for each class:")
        print("  grabtorch compare textures --data DIR")
    _raise_failures([f"method {x['name']!r}: {x['error']}" for x in summary["failures"]])


def train(
    config: str,
    *,
    faces: Faces,
    device_config: Devices,
    data: str | None = None,
    method: str | None = None,
    out: str | None = None,
    no_head: bool = False,
    compact: bool = False,
    hold_out: int = 0,
) -> None:
    """Fit one method of a config and save it. Run it again to resume after an interruption.

    Args:
        config: A YAML file, or the name of a shipped one.
        data: LFW, a directory with a subdirectory for each class, or a CSV file of pairs.
        method: The method's name; the config's last if omitted.
        out: The output file; runs/CONFIG/model.safetensors if omitted.
        no_head: Save only the descriptor.
        compact: Save large matrices in 8 bits.
        hold_out: Test on this many folds, the last ones, and do not train on them.
    """
    from grabtorch.pipeline.devices import is_first_process
    from grabtorch.pipeline.training import claim_model_files, select_method, train_and_save

    experiment = _load_experiment(config, data, faces)
    selected = select_method(experiment, method)
    path = Path(out or Path("runs", Path(config).stem, "model.safetensors"))
    with claim_model_files(path, selected, device_config), Progress() as progress:
        held_out = train_and_save(
            experiment.data,
            selected,
            path,
            progress,
            device_config,
            not no_head,
            compact,
            hold_out,
            keeps_previous=not out,
        )
    if is_first_process():
        _print_lines(f"Saved {selected.name} to {path}")
    if held_out is not None:
        from grabtorch.experiments.statistics import describe_decisions

        print(describe_decisions(*held_out))


def extract(
    path: str,
    *,
    features: Features,
    faces: Faces,
    device_config: Devices,
    out: str,
    model: str | None = None,
    colour: bool = False,
) -> None:
    """Compute the features of images. Run it again to resume after an interruption.

    Args:
        path: An image, or a directory that is searched recursively.
        out: An .npz file, or a directory for shards.
        model: A file from train, or faces, to write embeddings instead of histograms.
        colour: Describe the red, green and blue channels separately, instead of their luma.
    """
    from grabtorch.pipeline.extraction import extract_files
    from grabtorch.pipeline.extractors import EmbeddingExtractor, HistogramExtractor

    if (features != Features() or colour) if model else (faces != Faces()):
        raise ValueError("feature options apply only without --model, face options only with it")
    extractor = EmbeddingExtractor(model, faces) if model else HistogramExtractor(features, colour)
    with Progress() as progress:
        result = extract_files(Path(path), Path(out), extractor, progress, device_config)
    if result is not None:
        count, failures = result
        _print_lines(
            f"Wrote the features of {count:,} of {count + len(failures):,} images to {out}"
        )
        _raise_failures(failures)


def landmarks(path: str, *, faces: Faces, out: str) -> None:
    """Fit 68 landmarks and a confidence to each image, and write them as CSV.

    Args:
        path: An image, or a directory that is searched recursively.
        out: A .csv file.
    """
    from grabtorch.pipeline.landmark_export import write_landmark_csv

    with Progress() as progress:
        count, failures = write_landmark_csv(Path(path), Path(out), faces, progress)
    _print_lines(f"Wrote the landmarks of {count - len(failures):,} of {count:,} images to {out}")
    _raise_failures(failures)


def verify(
    first: str,
    second: str,
    *,
    faces: Faces,
    threshold: float = 0.0,
    false_accept_rate: float | None = None,
    model: str = "faces",
) -> None:
    """Decide whether two images show the same person.

    Args:
        first: An image.
        second: Another image.
        threshold: The score that a match must exceed; 0 is the fitted threshold.
        false_accept_rate: Sets the threshold. The default one's rate is 0.01.
        model: A file from train, or the name of a shipped model.
    """
    from grabtorch.pipeline.face_preprocessing import build_finder, read_given_points
    from grabtorch.pipeline.recognition import Recognizer

    recognizer = Recognizer(model, build_finder(faces))
    if false_accept_rate is not None:
        _check_one_operating_point(threshold or None)
        threshold = recognizer.compute_threshold(false_accept_rate)
    points = read_given_points(faces, [Path(first), Path(second)])
    same, score = recognizer.verify(first, second, points, threshold=threshold)
    decision = "same person" if same else "different people"
    print(f"{decision}\tscore {score:.2f}\tthreshold {threshold:.3g}")


def identify(
    gallery: str,
    probes: list[str],
    *,
    faces: Faces,
    top: int = 3,
    threshold: float | None = None,
    false_accept_rate: float | None = None,
    model: str = "faces",
) -> None:
    """Rank a gallery's people for each probe image, or report that none of them matches.

    Args:
        gallery: A directory with a subdirectory or an image for each person, or a saved Gallery.
        probes: Images, or directories that are searched recursively.
        top: The number of people to list.
        threshold: The score that a match must exceed; fitted to the gallery if omitted.
        false_accept_rate: How often someone who is not enrolled may get a name; 0.02 if omitted.
        model: A file from train, or the name of a shipped model.
    """
    from grabtorch.io.images import find_images
    from grabtorch.pipeline.face_preprocessing import build_finder, read_given_points
    from grabtorch.pipeline.gallery import Gallery
    from grabtorch.pipeline.recognition import Recognizer

    def list_files(path: str) -> list[Path]:
        directory, names = find_images(Path(path))
        return [directory / name for name in names]

    if false_accept_rate is not None:
        _check_one_operating_point(threshold)
    is_saved = gallery.lower().endswith(".safetensors")
    gallery_files = [] if is_saved else list_files(gallery)
    files = [file for path in probes for file in list_files(path)]
    given, count = read_given_points(faces, gallery_files + files), len(gallery_files)
    gallery_points, probe_points = (None, None) if given is None else (given[:count], given[count:])
    recognizer = Recognizer(model, build_finder(faces))
    if is_saved:
        enrolled = Gallery.load(gallery, recognizer)
    else:
        enrolled = Gallery(recognizer, gallery, gallery_points, false_accept_rate=false_accept_rate)
    if (threshold, false_accept_rate) != (None, None):
        enrolled.threshold, enrolled.false_accept_rate = threshold, false_accept_rate
    failures = list(enrolled.failures)
    for file, embedding in zip(files, recognizer.embed_all(files, probe_points), strict=True):
        if isinstance(embedding, ValueError):
            failures.append(str(embedding))
            continue
        person, candidates = enrolled.rank(embedding)
        _print_lines(f"{file}: {'nobody here' if person is None else person}")
        for rank, (name, score) in enumerate(candidates[: max(top, 0)], 1):
            print(f"  {rank}. {escape_text(name)}\t{score:.2f}")
    summary = f"Threshold: {enrolled.threshold:.2f}, for {len(enrolled.people):,} people"
    print(summary, file=sys.stderr)
    _raise_failures(failures)


def show(
    image: str | None = None,
    *,
    faces: Faces,
    out: str = "show.png",
    scales: list[float | tuple[float, float]] = [3, 5, 9, 15],  # noqa: B006
    points: list[tuple[float, float]] | None = None,
    mesh: str | None = None,
) -> None:
    """Draw a face's landmarks, mesh, density, triangles, scale maps and codes.

    Args:
        image: A rendered face if omitted.
        out: A PNG, SVG or PDF file.
        scales: As for extract.
        points: As [[x, y], ...], the left eye, right eye and nose, or 5, 10, 68 or 76 points.
        mesh: A head mesh to use instead of the generic one.
    """
    from grabtorch.experiments.visualization import show_face

    source = show_face(image, Path(out), scales, points, mesh, faces)
    _print_lines(f"Wrote {out}. Landmarks: {source}.")


def train_landmarks(
    *,
    muct: str,
    lfw: str | None = None,
    detector: str | None = None,
    out: str = _DEFAULT_LANDMARKER_PATH,
    measure_only: bool = False,
) -> None:
    """Train the AAM and the cascade on MUCT and LFW, and measure them on held-out images.

    Args:
        muct: The directory of MUCT's images and landmarks.
        lfw: LFW's directory, with Dantone's file.
        detector: YuNet's ONNX file, for the measurement.
        out: The output file.
        measure_only: Measure the model at --out, without training.
    """
    from grabtorch.experiments import landmark_errors
    from grabtorch.io.outputs import archive_files, claim_weights
    from grabtorch.landmarks.finder import FaceFinder
    from grabtorch.landmarks.training.splits import split_lfw, split_muct, train_landmarker

    claim = (
        contextlib.nullcontext() if measure_only else claim_weights(Path(out), "train-landmarks")
    )
    with claim, Progress() as progress:
        muct_train, muct_test = split_muct(Path(muct))
        lfw_train, lfw_test = split_lfw(Path(lfw) if lfw else None)
        if not measure_only:
            landmarker = train_landmarker(muct_train, lfw_train, progress.log_message)
            if out == _DEFAULT_LANDMARKER_PATH:
                archive_files([Path(out)], progress.log_message)
            landmarker.save(out)
        finder = FaceFinder(detector=detector, landmarker=out)
        tests = {"LFW View 2, 10 points": lfw_test, "MUCT, held out, 68 points": muct_test}
        results = {k: landmark_errors.measure_errors(finder, x, progress) for k, x in tests.items()}
    _print_table(landmark_errors.build_error_table(results))
    table, summary = landmark_errors.build_confidence_table(next(iter(results.values())))
    _print_table(table)
    print(summary)


COMMANDS: dict[str, Callable[..., None]] = {
    command.__name__.replace("_", "-"): command
    for command in (compare, train, extract, landmarks, verify, identify, show, train_landmarks)
}
