import shutil

import pytest
import torch

from grabtorch import LANDMARKS, mean_shape, read_points
from grabtorch.face.point_schemes import IBUG, MUCT
from grabtorch.io.point_files import write_points

FACE = (mean_shape() * 50 + 100).round(decimals=1)
IMAGE_NAMES = ["Zoë B/1.jpg", "other/1.jpg"]
FIVE_POINTS = ["left_pupil", "right_pupil", "nose_tip", "mouth_left", "mouth_right"]


def format_coordinates(names):
    points = [FACE[LANDMARKS.index(n)].tolist() if n != "-" else [99, 99] for n in names]
    return [f"{x:g}" for point in points for x in point]


def assert_known_points(points, names):
    known = [LANDMARKS.index(name) for name in names if name != "-"]
    torch.testing.assert_close(points[0, known], FACE[known])
    assert points.isfinite().all(2).sum(1).tolist() == [len(known), 0]


@pytest.mark.parametrize("names", [FIVE_POINTS, IBUG, MUCT, [*MUCT, *"-" * 8]])
def test_each_scheme_is_recognized_in_csv_and_pts(tmp_path, names):
    cells = format_coordinates(names)
    (tmp_path / "p.csv").write_text(",".join([IMAGE_NAMES[0], *cells]), encoding="utf-8")
    assert_known_points(read_points(tmp_path / "p.csv", IMAGE_NAMES), names)
    lines = [f"{float(x) + 1} {float(y) + 1}" for x, y in zip(cells[::2], cells[1::2], strict=True)]
    (tmp_path / "Zoë B").mkdir()
    text = "\r\n".join(["version: 1", f"n_points: {len(names)}", "{", *lines, "}"])
    (tmp_path / "Zoë B/1.PTS").write_text(text)
    assert_known_points(read_points(tmp_path, IMAGE_NAMES), names)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize(
    "header",
    [
        [f"{axis}{i}" for i in range(5) for axis in "XY"],
        [f"{name}_{axis}" for name in FIVE_POINTS for axis in "xy"],
        [
            f"{name} {axis}"
            for name in ("LE", "RE", "Nose", "Mouth left", "Mouth right")
            for axis in "xy"
        ],
    ],
)
def test_spreadsheet_exports_are_parsed(tmp_path, separator, header):
    cells = [
        cell.replace(".", "," if separator == ";" else ".")
        for cell in format_coordinates(FIVE_POINTS)
    ]
    rows = [
        ["My points", *[""] * 10],
        [],
        ["Image", *header],
        [""] * 11,
        ["C:\\Users\\ZOË B\\1.JPG", *cells],
    ]
    text = "\n".join(separator.join(row) for row in rows)
    (tmp_path / "p.csv").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert_known_points(read_points(tmp_path / "p.csv", IMAGE_NAMES), FIVE_POINTS)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["1.jpg", *format_coordinates(FIVE_POINTS)]], "could be"),
        ([["x.jpg", *format_coordinates(FIVE_POINTS)]], "no name, such as x.jpg, matches an image"),
        ([["other/1.jpg", *format_coordinates(FIVE_POINTS)]] * 2, "listed twice"),
        ([["other/1.jpg", *format_coordinates(FIVE_POINTS)[:8]]], "got 8 columns"),
        ([["other/1.jpg", *format_coordinates(FIVE_POINTS)[:9], "ten"]], "line 1: .*ten"),
        (
            [["other/1.jpg", *format_coordinates(FIVE_POINTS)], ["b.jpg", "1", "2"]],
            "line 2 has only 3 cells",
        ),
        ([["other/1.jpg", *format_coordinates(IBUG)[::-1]]], "no known order"),
        ([["other/1.jpg", *format_coordinates(FIVE_POINTS)[:9], "1e9"]], "within ±1e7, got 1e"),
        ([], "no rows"),
    ],
)
def test_invalid_file_error_names_the_cause(tmp_path, rows, message):
    (tmp_path / "p.csv").write_text("\n".join(map(",".join, rows)))
    with pytest.raises(ValueError, match=f"p.csv.*{message}"):
        read_points(tmp_path / "p.csv", IMAGE_NAMES)


def write_named_table(path, names, faces, anatomical=False):
    """Writes the points `names` of each of `faces`, as the rows `0.jpg`, `1.jpg` and so on."""
    sides = {"left": "right", "right": "left"} if anatomical else {}
    columns = ["_".join(sides.get(word, word) for word in name.split("_")) for name in names]
    rows = [["image", *(f"{column}_{axis}" for column in columns for axis in "xy")]]
    for index, face in enumerate(faces):
        points = face[[LANDMARKS.index(name) for name in names]]
        rows.append([f"{index}.jpg", *map(str, points.flatten().tolist())])
    path.write_text("\n".join(map(",".join, rows)))
    return [row[0] for row in rows[1:]]


ROTATED = torch.stack([FACE[:, 1], 250 - FACE[:, 0]], 1)


@pytest.mark.parametrize("anatomical", [False, True])
@pytest.mark.parametrize("names", [FIVE_POINTS[:2], FIVE_POINTS[:3], FIVE_POINTS, LANDMARKS])
def test_either_naming_of_sides_is_read_with_rotated_faces(tmp_path, names, anatomical):
    expected = torch.stack([FACE, FACE + 9, ROTATED, 250 - FACE])
    image_names = write_named_table(tmp_path / "p.csv", names, expected, anatomical)
    indices = [LANDMARKS.index(name) for name in names]
    actual = read_points(tmp_path / "p.csv", image_names)
    torch.testing.assert_close(actual[:, indices], expected[:, indices])


@pytest.mark.parametrize("anatomical", [False, True])
@pytest.mark.parametrize("names", [FIVE_POINTS[:3], FIVE_POINTS, LANDMARKS])
def test_row_in_y_x_order_raises_with_its_line(tmp_path, names, anatomical):
    image_names = write_named_table(tmp_path / "p.csv", names, [FACE, FACE.flip(1)], anatomical)
    with pytest.raises(ValueError, match=r"p\.csv, line 3: .* 1\.jpg .* x then y"):
        read_points(tmp_path / "p.csv", image_names)
    assert read_points(tmp_path / "p.csv", image_names[:1]).isfinite().any()


def test_row_with_a_misplaced_point_raises_with_its_line(tmp_path):
    misplaced = FACE.clone()
    misplaced[LANDMARKS.index("chin"), 1] += 200
    image_names = write_named_table(tmp_path / "p.csv", LANDMARKS, [FACE, misplaced, FACE])
    with pytest.raises(ValueError, match=r"line 3: .* 1\.jpg do not form a face"):
        read_points(tmp_path / "p.csv", image_names)


def write_pts(path, points):
    path.write_text("".join(f"{x} {y}\n" for x, y in points.tolist()))


def test_pts_file_in_y_x_order_raises_with_its_name(tmp_path):
    points = FACE[[LANDMARKS.index(name) for name in FIVE_POINTS]]
    write_pts(tmp_path / "a.pts", points)
    write_pts(tmp_path / "b.pts", points.flip(1))
    with pytest.raises(ValueError, match=r"b\.pts: .* x then y"):
        read_points(tmp_path, ["a.jpg", "b.jpg"])


def create_files(directory, *names):
    """Creates files with distinct contents, and returns their paths."""
    for name in names:
        (directory / name).parent.mkdir(exist_ok=True, parents=True)
        (directory / name).write_text(name)
    return [str(directory / name) for name in names]


def find_annotated(path, files):
    return read_points(path, files).isfinite().flatten(1).any(1).tolist()


def test_rows_apply_only_in_the_directory_that_holds_most_of_them(tmp_path):
    first, second, probe = create_files(tmp_path, "gallery/0.jpg", "gallery/1.jpg", "probe/1.jpg")
    write_named_table(tmp_path / "g.csv", FIVE_POINTS, [FACE, FACE])
    assert find_annotated(tmp_path / "g.csv", [first, probe]) == [True, False]
    assert find_annotated(tmp_path / "g.csv", [second, probe]) == [True, False]
    with pytest.raises(ValueError, match=r"1\.jpg describes .*gallery.1\.jpg, not .*probe.1\.jpg"):
        read_points(tmp_path / "g.csv", [probe])
    shutil.copy(second, probe)
    assert find_annotated(tmp_path / "g.csv", [probe]) == [True]


def test_equal_directories_are_ambiguous_unless_one_holds_the_table(tmp_path):
    files = create_files(tmp_path, "gallery/0.jpg", "probe/0.jpg")
    write_named_table(tmp_path / "g.csv", FIVE_POINTS, [FACE])
    with pytest.raises(ValueError, match=r"0\.jpg is ambiguous: .*gallery.*probe"):
        read_points(tmp_path / "g.csv", files[1:])
    assert find_annotated(shutil.move(tmp_path / "g.csv", tmp_path / "gallery"), files) == [1, 0]


def test_exact_relative_path_has_priority(tmp_path):
    names = ["1.jpg", "old/1.jpg"]
    write_points(tmp_path / "p.csv", [(names[0], 1, FACE), (names[1], 1, FACE + 9)])
    expected = torch.stack([FACE, FACE + 9])
    for images in (names, create_files(tmp_path / "in", *names)):
        torch.testing.assert_close(read_points(tmp_path / "p.csv", images), expected)
        torch.testing.assert_close(read_points(tmp_path / "p.csv", images[:1]), expected[:1])
        torch.testing.assert_close(read_points(tmp_path / "p.csv", images[1:]), expected[1:])


def test_pts_file_applies_only_to_the_image_beside_it(tmp_path):
    files = create_files(tmp_path, "gallery/1.jpg", "probe/1.jpg")
    write_pts(tmp_path / "gallery/1.pts", FACE[[LANDMARKS.index(name) for name in FIVE_POINTS]])
    for path in (tmp_path / "gallery", tmp_path / "gallery/1.pts"):
        assert find_annotated(path, files) == [True, False]
        with pytest.raises(ValueError, match=r"describes .*gallery.1\.jpg, not"):
            read_points(path, files[1:])
    create_files(tmp_path, "gallery/1.png")
    with pytest.raises(ValueError, match=r"ambiguous: .*1\.jpg or .*1\.png"):
        read_points(tmp_path / "gallery", files[:1])


CELEBA_TITLES = [
    f"{name}_{axis}"
    for name in ("lefteye", "righteye", "nose", "leftmouth", "rightmouth")
    for axis in "xy"
]
CELLS = format_coordinates(FIVE_POINTS)
NAME = "other/1.jpg"


def reorder_axes(cells):
    return [*cells[::2], *cells[1::2]]


@pytest.mark.parametrize("separator", ["  ", ",", "\t"])
@pytest.mark.parametrize(
    "rows",
    [
        pytest.param([["1"], CELEBA_TITLES, [NAME, *CELLS]], id="CelebA"),
        pytest.param([[f"{a}{i}" for i in range(5) for a in "xy"], ["other/1", *CELLS]], id="x0"),
        pytest.param([["Faces, set 2 of 3"], ["file", *CELEBA_TITLES], [NAME, *CELLS]], id="title"),
        pytest.param([["Faces of", "June"], [NAME, *CELLS]], id="title without header"),
        pytest.param([[*CELEBA_TITLES[::-1], "path"], [*CELLS[::-1], NAME]], id="reversed"),
        pytest.param(
            [["image", *reorder_axes(CELEBA_TITLES)], [NAME, *reorder_axes(CELLS)]], id="x first"
        ),
        pytest.param(
            [
                ["person_name", "image_width", "bbox_x", "bbox_y", "file", *CELEBA_TITLES],
                ["Ann", "250", "3", "4", "other/1", *CELLS],
            ],
            id="other columns",
        ),
        pytest.param(
            [
                ["image", "x1", "y1", "x2", "y2", *(f"lm_{a}_{i}" for i in range(5) for a in "xy")],
                [NAME, "1", "2", "3", "4", *CELLS],
            ],
            id="box corners",
        ),
        pytest.param([["image", *map(str, range(10))], [NAME, *CELLS]], id="numbered titles"),
        pytest.param([["0", NAME, *CELLS]], id="index without header"),
        pytest.param([[NAME, *CELLS], ["b.jpg", *["NA"] * 10]], id="missing values"),
    ],
)
def test_columns_are_selected_by_their_header(tmp_path, rows, separator):
    (tmp_path / "p.txt").write_text("".join(separator.join(row) + "\n" for row in rows))
    assert_known_points(read_points(tmp_path / "p.txt", IMAGE_NAMES[::-1]), FIVE_POINTS)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["image", *CELEBA_TITLES, "nose_x"], [NAME, *CELLS, "1"]], "two columns .* 'nosex'"),
        ([[NAME, *CELLS], ['"b.jpg', *CELLS], ["c.jpg", *CELLS]], "quote is not closed"),
        ([["other/1", *CELLS[:9], "\x1b[2J"], ["b", *CELLS]], r"line 1: .*\\x1b"),
    ],
)
def test_no_row_or_column_is_dropped_silently(tmp_path, rows, message):
    (tmp_path / "p.csv").write_text("\n".join(map(",".join, rows)))
    with pytest.raises(ValueError, match=message):
        read_points(tmp_path / "p.csv", IMAGE_NAMES)


@pytest.mark.parametrize("line", ["{}.5 {}.5", "{},5\t{},5", "{}.5,{}.5", "{}.5, {}.5"])
def test_pts_coordinates_start_at_one(tmp_path, line):
    points = [(41, 51), (81, 51), (61, 73), (45, 93), (0, 0)]
    lines = [line.format(x, y) if x else "0 0" for x, y in points]
    (tmp_path / "a.pts").write_text("\n".join(["version: 1", "n_points:  5", "{", *lines, "}"]))
    actual = read_points(tmp_path / "a.pts", ["a.jpg"])[0, list(map(LANDMARKS.index, FIVE_POINTS))]
    assert actual[:4].tolist() == [[40.5, 50.5], [80.5, 50.5], [60.5, 72.5], [44.5, 92.5]]
    assert actual[4].isnan().all()


def test_invalid_pts_file_affects_only_its_own_image(tmp_path):
    write_pts(tmp_path / "a.pts", FACE[[LANDMARKS.index(name) for name in FIVE_POINTS]])
    (tmp_path / "b.pts").write_text("n_points: 68\n" + (tmp_path / "a.pts").read_text())
    assert find_annotated(tmp_path, ["a.jpg"]) == [True]
    with pytest.raises(ValueError, match=r"b\.pts: n_points is 68, but 5 lines"):
        read_points(tmp_path, ["a.jpg", "b.jpg"])


def test_long_table_gives_the_points_of_a_row_outside_its_sample(tmp_path):
    names = ["a.jpg", NAME, *(f"x{index}.jpg" for index in range(2000))]
    (tmp_path / "p.csv").write_text("\n".join(",".join([name, *CELLS]) for name in names))
    assert_known_points(read_points(tmp_path / "p.csv", IMAGE_NAMES[::-1]), FIVE_POINTS)
