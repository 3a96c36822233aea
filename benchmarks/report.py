"""Updates docs/speed.md and the README from docs/speed.csv: `python benchmarks/report.py`.

In docs/speed.md, the table of a group of rows is between `<!-- GROUP -->` and `<!-- end -->`.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from results import Row, read_rows

ROOT = Path(__file__).resolve().parents[1]
CSV_PATH, PAGE_PATH, README_PATH = (
    ROOT / "docs/speed.csv",
    ROOT / "docs/speed.md",
    ROOT / "README.md",
)
COLUMN_TITLES = {
    "forward_seconds": "Forward",
    "forward_backward_seconds": "With backward",
    "seconds": "Time",
    "peak_megabytes": "Peak MB",
    "launches": "Launches",
    "synchronizations": "Synchronizations",
    "speedup": "Speedup",
}


def format_number(value: float, digit_count: int = 3) -> str:
    """Rounds to `digit_count` significant digits, and to at most two decimals."""
    rounded = round(float(f"{value:.{digit_count}g}"), 2) + 0.0  # without the sign of -0.0
    return f"{rounded:,.0f}" if abs(rounded) >= 1000 else f"{rounded:g}"


def format_time(seconds: float) -> str:
    for unit, factor in (("µs", 1e6), ("ms", 1e3)):
        if seconds * factor < 999.5:
            return f"{format_number(seconds * factor)} {unit}"
    return f"{format_number(seconds)} s"


def get_value_per_image(row: Row) -> float:
    return float(row.value) / (row.batch_size or 1)


def format_value(row: Row) -> str:
    if isinstance(row.value, str):
        return row.value
    if row.metric.endswith("seconds"):
        return format_time(get_value_per_image(row))
    text = format_number(round(row.value, 1) if row.metric == "peak_megabytes" else row.value)
    text += "×" if row.metric == "speedup" else ""
    return f"**{text}**" if row.misses_target else text


def format_target(row: Row) -> str:
    return row.target.replace(">=", "≥").replace("<=", "≤")


def format_cells(group: str, row: Row) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the cells that identify the table line of `row`, and the cells that it adds."""
    value, title = format_value(row), COLUMN_TITLES.get(row.metric, "Value")
    batch = f"{row.batch_size:,}" if row.batch_size else ""
    target = {"Target": format_target(row)} if row.target else {}
    if group == "operators":
        if row.metric.endswith("seconds"):
            value, title = format_number(1e6 * get_value_per_image(row)), f"{title}, {batch}"
        return {"Operator": re.sub(r"^\w+", r"`\g<0>`", row.name)}, {title: value}
    keys = {
        "environment": {"Component": row.name},
        "methods": {"Method": row.name},
        "commands": {"Command": row.name},
        "targets": {"Figure": row.name},
        "baselines": {"Case": row.name, "Batch": batch, "Baseline": row.baseline},
    }
    return keys.get(group, {"Case": row.name, "Batch": batch}), {title: value} | target


def format_table(group: str, rows: Iterable[Row]) -> str:
    rows = [row for row in rows if row.group == group]
    # Lines are sorted by name, since the order of measurement depends on the baselines.
    if group in ("operators", "options", "sizes"):
        rows.sort(key=lambda row: (row.name.lower(), row.batch_size))
    lines: dict[tuple[str, ...], dict[str, str]] = {}
    for row in rows:
        keys, cells = format_cells(group, row)
        lines.setdefault(tuple(keys.values()), keys).update(cells)

    def get_column_order(row: Row) -> tuple[int, int]:
        return [*COLUMN_TITLES, ""].index(row.metric), row.batch_size or 0

    titles = list(
        dict.fromkeys(
            title
            for row in sorted(rows, key=get_column_order)
            for cells in format_cells(group, row)
            for title in cells
        )
    )
    table = [titles, ["---"] * len(titles)]
    table += [[line.get(title, "") for title in titles] for line in lines.values()]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in table)


def format_page(text: str, rows: list[Row]) -> str:
    """Returns `text` with each table replaced by that of `rows`."""
    return re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda match: f"<!-- {match[1]} -->\n\n{format_table(match[1], rows)}\n<!-- end -->",
        text,
        flags=re.DOTALL,
    )


def format_readme(text: str, rows: list[Row]) -> str:
    """Returns `text` with the first four figures of the list item `**Speed**` taken from `rows`."""
    by_label = {row.label: row for row in rows}
    hard, soft = "grab_histograms, batch 64", "soft, scale 3, batch 8"
    figures = [
        ("µs", 1e6 * get_value_per_image(by_label[f"{hard}, forward_seconds"])),
        ("×", by_label[f"{hard}, OpenCV LBPH, speedup"].value),
        ("ms", 1e3 * get_value_per_image(by_label[f"{soft}, forward_backward_seconds"])),
        ("×", by_label[f"{soft}, ptlbp, speedup"].value),
    ]
    position = text.index("**Speed**")
    for unit, value in figures:
        match = re.compile(rf"\d[\d,.]*(?=\s?{unit}(?!\d))").search(text, position)
        if match is None or "\n- " in text[position : match.start()]:
            raise ValueError(f"the README's **Speed** item must have a figure in {unit}")
        number = format_number(float(value), 2)
        text, position = text[: match.start()] + number + text[match.end() :], match.start()
        position += len(number)
    return text


def is_full_run(rows: list[Row]) -> bool:
    return Row("environment", "Run", "", "full") in rows


def update_documents() -> None:
    """Updates the page, and the README unless the run was reduced."""
    rows = read_rows(CSV_PATH)
    PAGE_PATH.write_text(format_page(PAGE_PATH.read_text("utf-8"), rows), "utf-8")
    if is_full_run(rows):
        README_PATH.write_text(format_readme(README_PATH.read_text("utf-8"), rows), "utf-8")


if __name__ == "__main__":
    update_documents()
