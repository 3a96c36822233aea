"""The documented timings equal those of docs/speed.csv. Nothing is timed here."""

import compare
import pytest
import report
from results import Results, Row, merge_rows, read_rows, write_rows

ROWS = [
    Row("environment", "Run", "", "full"),
    Row("operators", "grab_histograms", "forward_seconds", 0.001344, 64),
    Row("operators", "grab_histograms", "peak_megabytes", 6.44, 64),
    Row("operators", "grab_histograms", "forward_seconds", 0.0012345, 1),
    Row("options", "soft, scale 3", "forward_backward_seconds", 0.0096, 8),
    Row("baselines", "grab_histograms", "seconds", 0.0448, 64, "OpenCV LBPH"),
    Row("baselines", "grab_histograms", "speedup", 33.33, 64, "OpenCV LBPH", ">= 40"),
    Row("baselines", "soft, scale 3", "speedup", 256.0, 8, "ptlbp", ">= 200"),
]


@pytest.fixture(scope="module")
def documented_rows():
    return read_rows(report.CSV_PATH)


def test_speed_page_has_the_figures_of_the_csv_file(documented_rows):
    text = report.PAGE_PATH.read_text("utf-8")
    assert text == report.format_page(text, documented_rows), "run benchmarks/report.py"
    for group in {row.group for row in documented_rows}:
        assert text.count(f"<!-- {group} -->") == 1


def test_csv_file_has_each_figure_once(documented_rows):
    assert len({row.label for row in documented_rows}) == len(documented_rows)


def test_readme_has_the_figures_of_the_csv_file(documented_rows):
    text = report.README_PATH.read_text("utf-8")
    expected = report.format_readme(text, documented_rows)
    if not report.is_full_run(documented_rows):
        pytest.skip("docs/speed.csv is from run.py --quick, which does not update the README")
    assert text == expected, "run benchmarks/report.py"


def test_tables_have_times_per_image_and_mark_missed_targets():
    assert report.format_table("operators", ROWS).splitlines()[::2] == [
        "| Operator | Forward, 1 | Forward, 64 | Peak MB |",
        "| `grab_histograms` | 1,230 | 21 | 6.4 |",
    ]
    assert report.format_table("baselines", ROWS).splitlines()[2:] == [
        "| grab_histograms | 64 | OpenCV LBPH | 700 µs | **33.3×** | ≥ 40 |",
        "| soft, scale 3 | 8 | ptlbp |  | 256× | ≥ 200 |",
    ]


def test_readme_headlines_are_replaced_in_order():
    template = "9 µs\n- **Speed** at 130×150: {} µs, {}× A.\n  {} ms, {}× B.\n- Other: 7 ms, 2×"
    actual = report.format_readme(template.format(1, 2, 3.5, "4,000"), ROWS)
    assert actual == template.format(21, 33, 1.2, 260)
    with pytest.raises(ValueError, match="figure in ms"):
        report.format_readme("- **Speed**: 1 µs, 2× A.\n- Other: 7 ms, 2×", ROWS)


def test_a_partial_run_replaces_only_its_own_figures():
    changed, added = ROWS[3]._replace(value=0.5), ROWS[3]._replace(batch_size=640)
    assert merge_rows(ROWS, [ROWS[0], added, changed]) == [*ROWS[:3], changed, *ROWS[4:], added]
    with pytest.raises(ValueError, match="the file's Run, 'full', got 'reduced'"):
        merge_rows(ROWS, [ROWS[0]._replace(value="reduced")])


@pytest.mark.parametrize(
    ("value", "target"), [(2.9, ">= 3"), (3.1, "<= 3"), (float("nan"), "<= 3")]
)
def test_missed_target_fails_the_run(value, target):
    with Results() as results:
        results.check_target("ratio", 3, target)
    with pytest.raises(SystemExit, match="ratio"), Results() as results:
        results.check_target("ratio", value, target)


@pytest.mark.parametrize(("index", "factor", "status"), [(1, 1.05, 0), (1, 1.2, 1), (5, 2, 0)])
def test_compare_fails_only_if_grabtorch_is_slower(tmp_path, index, factor, status):
    new_rows = ROWS.copy()
    new_rows[index] = ROWS[index]._replace(value=factor * ROWS[index].value)
    paths = [tmp_path / "old.csv", tmp_path / "new.csv"]
    for path, rows in zip(paths, (ROWS, new_rows), strict=True):
        write_rows(path, rows)
    assert compare.main([str(path) for path in paths]) == status
