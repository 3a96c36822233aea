"""Writes a comparison's report, results and scores."""

import base64
import contextlib
import io
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import yaml
from matplotlib.figure import Figure

from grabtorch.experiments.comparison import compare
from grabtorch.experiments.report import learned, plots, tables
from grabtorch.experiments.results import Comparison
from grabtorch.experiments.statistics import compute_mean_and_sem, compute_paired_difference
from grabtorch.io.atomic import remove_temporary_files, write_atomically
from grabtorch.io.delimited import write_table
from grabtorch.io.outputs import archive_files, check_replaceable, has_content, lock_output
from grabtorch.pipeline.config.schema import Experiment
from grabtorch.pipeline.progress import Progress

_RESULTS, _SCORES, _REPORT = "results.json", "scores.csv", "report.html"
_FILE_NAMES = (_SCORES, _REPORT, _RESULTS)
_PARTIAL_DIRECTORY = "partial"
_SCORE_HEADERS = {
    True: ["method", "fold", "probe", "rank"],
    False: ["method", "fold", "first", "second", "same", "score"],
}
"""By whether the experiment is identification."""


def _is_own_file(path: Path) -> bool:
    if path.name == _RESULTS:
        return json.loads(path.read_bytes()).keys() >= {"format_version", "results", "config"}
    if path.name == _REPORT:
        return b"<h2>Resolved config</h2>" in path.read_bytes()
    with path.open(encoding="utf-8") as file:
        return file.readline().strip().split(",") in _SCORE_HEADERS.values()


def _read_summary(directory: Path) -> dict[str, Any] | None:
    path = directory / _RESULTS
    # A file of 0.2.0 is always complete.
    return {"complete": True} | json.loads(path.read_bytes()) if has_content(path) else None


def _supersedes(summary: dict[str, Any], stored: dict[str, Any]) -> bool:
    """Returns whether `summary` repeats or completes `stored`, which can then be discarded."""
    rows = [[x | {"seconds": 0} for x in item["results"]] for item in (summary, stored)]
    return summary["config"] == stored["config"] and (not stored["complete"] or rows[0] == rows[1])


def _write_files(directory: Path, comparison: Comparison, text: str, html: str | None) -> None:
    """Replaces the files only once all are written. `text` is that of `results.json`."""
    with contextlib.ExitStack() as stack:
        results, scores = (
            stack.enter_context(write_atomically(directory / name)) for name in (_RESULTS, _SCORES)
        )
        results.write_text(text, encoding="utf-8")
        write_table(scores, _iterate_score_rows(comparison))
        if html is None:
            (directory / _REPORT).unlink(missing_ok=True)  # it would describe another run
        else:
            with write_atomically(directory / _REPORT) as report:
                report.write_text(html, "utf-8", "backslashreplace")


def run_and_report(
    experiment: Experiment, directory: Path, progress: Progress, *, keeps_previous: bool = False
) -> tuple[dict[str, Any], Path]:
    """Runs an experiment into `results.json`, `scores.csv` and `report.html`.

    The first two are written after each method. Partial results go to a subdirectory if `directory`
    has complete ones. With `keeps_previous`, different results are archived instead of replaced.

    Returns the content of `results.json`, and the path of the report.
    """
    partial_directory = directory / _PARTIAL_DIRECTORY

    def save_results(comparison: Comparison, *, has_report: bool = False) -> Path:
        text, stored = json.dumps(comparison.to_dict(), indent=1), _read_summary(directory)
        summary, target = json.loads(text), directory
        html = _render_html(comparison, summary) if has_report else None
        if stored and stored["complete"] and not comparison.is_complete:
            target = partial_directory
        elif stored and keeps_previous and not _supersedes(summary, stored):
            archive_files([directory / name for name in _FILE_NAMES], progress.log_message)
        _write_files(target, comparison, text, html)
        return target / _REPORT

    with lock_output(directory / _RESULTS):
        for parent, name in itertools.product((directory, partial_directory), _FILE_NAMES):
            check_replaceable(parent / name, "compare", _is_own_file)
            remove_temporary_files(parent / name)
        comparison = compare(experiment, progress, save_partial=save_results)
        report_path = save_results(comparison, has_report=True)
        if comparison.is_complete and (partial_directory / _RESULTS).exists():
            for name in _FILE_NAMES:
                (partial_directory / name).unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # it has other files
                partial_directory.rmdir()
    return comparison.to_dict(), report_path


def _iterate_score_rows(comparison: Comparison) -> Iterator[Sequence[object]]:
    yield _SCORE_HEADERS[comparison.experiment.identification is not None]
    for row in comparison.rows:
        yield from ([row.name, *line] for line in row.score_rows)


def _iterate_figures(comparison: Comparison) -> Iterator[tuple[str, Figure]]:
    rows = comparison.rows
    if accuracy_rows := [row for row in rows if row.accuracies]:
        if comparison.experiment.shrink:
            yield "Accuracy against the second image's size", plots.plot_downsampling(accuracy_rows)
        yield "Accuracy", plots.plot_accuracies(accuracy_rows)
    if comparison.experiment.identification:
        yield "Cumulative match curves", plots.plot_cmc_curves(rows)
        for row in rows:
            if "confusion_matrix" in row.details:
                yield f"{row.name}: confusion matrix", plots.plot_confusion_matrix(row)
            if row.details.get("weights"):
                yield f"{row.name}: learned weights", plots.plot_group_weights(row)
        return
    if accuracy_rows and accuracy_rows[0].details["by_yaw_difference"]:
        yield "Accuracy against yaw difference", plots.plot_yaw_differences(accuracy_rows)
    yield "ROC curves", plots.plot_roc_curves(rows)
    for row in (row for row in rows if row.method.learn):
        folds, grid = row.details["learned"], row.method.features.grid
        if not row.method.patches:
            count, note = (3, " of red, green and blue") if row.method.is_colour() else (1, "")
            by_channel = [fold | {"scales": count * fold["scales"]} for fold in folds]
            figure = learned.plot_mean_weights(by_channel, grid, row.mean_image)
            yield f"{row.name}: scales and weights{note}", figure
        if "filters" in folds[0]:
            yield f"{row.name}: filters and scales", learned.plot_filters(folds)
        yield f"{row.name}: training", learned.plot_training(folds)


def _describe_hard_accuracies(comparison: Comparison) -> Iterator[str]:
    for row in comparison.rows:
        values = [
            x["hard_accuracy"] for x in row.details.get("learned", ()) if "hard_accuracy" in x
        ]
        if len(values) == len(row.accuracies) > 1:
            mean, sem = compute_mean_and_sem(values)
            change, low, high = compute_paired_difference(values, row.accuracies)
            yield (
                f"{row.name}, with hard histograms and a head that is solved for them: "
                f"{100 * mean:.2f} ± {100 * sem:.2f}%, a change of {100 * change:+.2f} points "
                f"({100 * low:+.2f} to {100 * high:+.2f})."
            )


def _encode_png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150, metadata={"Software": None})
    return base64.b64encode(buffer.getvalue()).decode()


def _render_html(comparison: Comparison, summary: dict[str, Any]) -> str:
    with matplotlib.rc_context(plots.STYLE):
        images = [(title, _encode_png(figure)) for title, figure in _iterate_figures(comparison)]
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    # Through JSON, so that shared values are written out and not as YAML references.
    config = json.loads(json.dumps(summary["config"]))
    return environment.get_template("report.html.jinja").render(
        title=summary["title"],
        conditions=tables.describe_conditions(summary),
        results=tables.build_results_table(summary),
        differences=tables.build_differences_table(summary),
        is_identification=comparison.experiment.identification is not None,
        has_folds=all(len(row.accuracies) != 1 for row in comparison.rows),
        images=images,
        hard_accuracies=[*_describe_hard_accuracies(comparison)],
        config=yaml.safe_dump(config, sort_keys=False, default_flow_style=None, allow_unicode=True),
    )
