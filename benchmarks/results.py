"""The rows of a benchmark run, their targets, and their CSV file. Does not import torch."""

import csv
import sys
from pathlib import Path
from typing import NamedTuple, Self


class Row(NamedTuple):
    group: str
    """A group of cases, or `baselines`, `targets`, `commands` or `environment`."""
    name: str
    metric: str
    """With its unit, as in `forward_seconds`. A time is that of one call, for the whole batch."""
    value: float | str
    """A string only in the group `environment`."""
    batch_size: int | None = None
    baseline: str = ""
    target: str = ""
    """`>= X`, `<= X`, or empty."""

    @property
    def label(self) -> str:
        batch = self.batch_size and f"batch {self.batch_size}"
        return ", ".join(filter(None, (self.name, batch, self.baseline, self.metric)))

    @property
    def misses_target(self) -> bool:
        if not self.target:
            return False
        comparison, bound = self.target.split()
        value = float(self.value)
        return not (value >= float(bound) if comparison == ">=" else value <= float(bound))


class Results:
    """Collects and prints rows. Leaving a `with` block exits with 1 if a target was missed."""

    def __init__(self) -> None:
        self.rows: list[Row] = []

    def add_row(self, row: Row) -> None:
        self.rows.append(row)
        value = row.value if isinstance(row.value, str) else f"{row.value:.4g}"
        target = row.target and f"  target {row.target}{'  MISSED' * row.misses_target}"
        print(f"  {row.label:<84} {value:>10}{target}", flush=True)

    def check_target(self, name: str, value: float, target: str) -> None:
        """Adds a figure whose `name` includes its unit, with its `target`."""
        self.add_row(Row("targets", name, "", value, target=target))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        missed = [row.label for row in self.rows if row.misses_target]
        if missed and error is None:
            sys.exit("\n  ".join(["\nMissed targets:", *missed]))


def write_rows(path: Path, rows: list[Row]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Row._fields)
        for row in rows:
            writer.writerow(f"{x:.4g}" if isinstance(x, float) else x for x in row)


def merge_rows(old_rows: list[Row], new_rows: list[Row]) -> list[Row]:
    """Returns `old_rows` with each figure that `new_rows` has replaced, or appended if it is new.

    Raises:
        ValueError: If the two were measured in different environments.
    """
    rows = {(row.group, row.label): row for row in old_rows}
    for row in new_rows:
        old_value = rows.get((row.group, row.label), row).value
        if row.group == "environment" and old_value != row.value:
            raise ValueError(
                f"a partial run must have the file's {row.name}, {old_value!r}, got {row.value!r}"
            )
        rows[row.group, row.label] = row
    return list(rows.values())


def read_rows(path: Path) -> list[Row]:
    with path.open(encoding="utf-8", newline="") as file:
        records = list(csv.DictReader(file))
    for record in records:
        record["batch_size"] = int(record["batch_size"]) if record["batch_size"] else None
        if record["group"] != "environment":
            record["value"] = float(record["value"])
    return [Row(**record) for record in records]
