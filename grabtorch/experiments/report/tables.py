"""A comparison's summary as rows of text, for the terminal and the report."""

from typing import Any

from grabtorch.experiments.statistics import FALSE_ACCEPT_RATES

Table = list[list[str]]


def _format_accuracy(result: dict[str, float] | None) -> str:
    if result is None or result["mean"] is None:
        return ""
    return f"{100 * result['mean']:.2f} ± {100 * result['sem']:.2f}"


def _format_percentage(fraction: float | None) -> str:
    return "" if fraction is None else f"{100 * fraction:.1f}"


def _format_hyperparameters(chosen: dict[str, float]) -> str:
    return f"{chosen['C']:g}, {chosen['gamma']:.3g}" if chosen else ""


def build_results_table(summary: dict[str, Any]) -> Table:
    """Returns the header and a row for each method, without empty columns."""
    header = ["Method", "Accuracy %", "Published %", "Rank 5 %", "Probes", "AUC", "EER %"]
    header += [*(f"TAR % at {100 * x:g}% FAR" for x in FALSE_ACCEPT_RATES), "C, γ", "Features"]
    rows = [
        [
            result["name"],
            _format_accuracy(result),
            _format_accuracy(result["published"]),
            f"{100 * result['cmc'][:5][-1]:.2f}" if "cmc" in result else "",
            f"{result['probe_count']:,}" if "probe_count" in result else "",
            f"{result['auc']:.3f}" if "auc" in result else "",
            _format_percentage(result.get("eer")),
            *(
                _format_percentage(result.get("true_accept_rates", {}).get(f"{x:g}"))
                for x in FALSE_ACCEPT_RATES
            ),
            _format_hyperparameters(result.get("chosen", {})),
            f"{result['feature_length']:,}" if result["feature_length"] else "",
        ]
        for result in summary["results"]
    ]
    used_columns = [column for column in range(len(header)) if any(row[column] for row in rows)]
    return [[row[column] for column in used_columns] for row in [header, *rows]]


def build_differences_table(summary: dict[str, Any]) -> Table:
    rows = []
    for entry in summary["differences"]:
        mean, low, high = (f"{100 * x:+.2f}" for x in (entry["mean"], *entry["interval"]))
        mean += " (AUC)" if entry["measure"] == "auc" else ""
        outcome = "tie" if entry["tie"] else "higher" if entry["mean"] > 0 else "lower"
        rows.append([entry["first"], entry["second"], mean, f"{low} to {high}", outcome])
    return [["Method", "Minus", "Points", "95% interval", "Result"], *rows] if rows else []


def describe_conditions(summary: dict[str, Any]) -> list[str]:
    """Returns the protocols and caveats of the accuracies, as paragraphs."""
    methods: dict[str, list[str]] = {}
    for result in summary["results"]:
        methods.setdefault(result["protocol"], []).append(result["name"])
    lines = [
        f"{'; '.join(names) + ': ' if len(methods) > 1 else ''}{protocol}."
        for protocol, names in methods.items()
    ]
    results = summary["results"]
    lines += [f'"{x["name"]}" failed, and has no row: {x["error"]}' for x in summary["failures"]]
    if fold_count := max(len(result["folds"]) for result in results):
        lines.append(f"Accuracies are mean ± {'binomial ' * (fold_count == 1)}standard error.")
    if any(result["mean"] is None for result in results):
        lines.append("Unsupervised methods have AUC alone, since a threshold needs labels.")
    for source in dict.fromkeys(x["chosen_on"] for x in results if "chosen_on" in x):
        lines.append(f"C and γ are selected on {source}.")
    for result in (x for x in results if x.get("chosen_at_grid_edge")):
        names = " and ".join(result["chosen_at_grid_edge"])
        lines.append(f"{result['name']}: the search ended at the edge of its grid for {names}.")
    for entry in (x for x in summary["differences"] if x["tie"]):
        names = f'"{entry["first"]}" and "{entry["second"]}"'
        lines.append(f"{names} tie: the 95% interval of their difference contains 0.")
    if count := summary["photos_without_annotation"]:
        lines.append(f"Landmarks were fitted to {count:,} of {summary['photos']:,} images.")
    if undetected_names := summary["photos_without_face"]:
        lines.append(f"No face was detected, so treated as crops: {', '.join(undetected_names)}.")
    return lines
