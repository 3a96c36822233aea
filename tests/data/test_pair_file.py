import itertools

import pytest
import torch
from rendered_people import PEOPLE, write_people

from grabtorch import Pairs, load_pairs

ROWS = [(f"{person}/0.PNG", f"{person}/{index}.PNG", 1) for person in PEOPLE for index in (1, 2)]
ROWS += [(f"{PEOPLE[i]}/1.PNG", f"{PEOPLE[i - 1]}/2.PNG", 0) for i in range(len(PEOPLE))]
PLAIN_TEXT = "".join(f"{first},{second},{same}\n" for first, second, same in ROWS)


def list_rows(dataset, pairs=None):
    pairs = Pairs.join(dataset.folds) if pairs is None else pairs
    rows = zip(pairs.photos.tolist(), pairs.same.tolist(), strict=True)
    return sorted((dataset.names[a], dataset.names[b], same) for (a, b), same in rows)


def load_rows(directory, rows, header="", **options):
    """Writes `rows`, and an empty file for each image in them, and opens the result."""
    for path in {directory / x for row in rows for x in row if str(x).endswith(".png")}:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    (directory / "pairs.csv").write_text("\n".join(lines), "utf-8")
    return load_pairs(directory / "pairs.csv", **options)


def build_rows(person_count, separator="/", *, is_dense=False):
    """Returns all pairs of three images a person, or pairs of each person with the next two."""
    images = itertools.product(range(person_count), range(3))
    return [
        (f"{a:02}{separator}{i}.png", f"{b:02}{separator}{j}.png", int(a == b))
        for (a, i), (b, j) in itertools.combinations(images, 2)
        if is_dense or a == b or (b - a <= 2 and i == j == 0)
    ]


def assert_training_sets(dataset, rows):
    """Checks each training set against the people in the names, and returns the smallest size."""
    assert list_rows(dataset) == sorted(rows)
    sizes = []
    for index, fold in enumerate(dataset.folds):
        people = {name[:2] for row in list_rows(dataset, fold) for name in row[:2]}
        expected = sorted(row for row in rows if not {row[0][:2], row[1][:2]} & people)
        training = dataset.get_training_set([index])
        assert list_rows(dataset, training.pairs) == expected
        assert (training.labels < 0).tolist() == [name[:2] in people for name in dataset.names]
        sizes.append(len(expected))
    return min(sizes)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_people(tmp_path_factory.mktemp("people"))


def test_a_spreadsheet_export_gives_the_pairs_of_a_plain_file(directory):
    (directory / "plain.csv").write_text(PLAIN_TEXT, "utf-8")
    lines = [f"D:\\faces\\{a.lower()};{b};{bool(s)}\n\n".replace("/", "\\") for a, b, s in ROWS]
    text = "".join(["My pairs;;\n", "First;Second;Same\n", *lines])
    (directory / "export.csv").write_text(text, "utf-8-sig", newline="\r\n")
    expected, actual = (load_pairs(directory / name) for name in ("plain.csv", "export.csv"))
    assert "share no person, as given by the images' directories" in expected.protocol()
    assert expected.identifier == "pairs/plain.csv"
    assert list_rows(expected) == sorted(ROWS)
    assert actual.names == expected.names
    assert torch.equal(Pairs.join(actual.folds).photos, Pairs.join(expected.folds).photos)


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("p1/0.PNG,p9/0.PNG,0", FileNotFoundError, "line 37: no such image"),
        ("p1/0.PNG,p1/1.PNG,0", ValueError, "line 37: .* link them"),
        ("p1/0.PNG,p1/1.PNG,2", ValueError, "line 37: expected"),
    ],
)
def test_an_invalid_row_is_rejected(directory, line, error, message):
    (directory / "invalid.csv").write_text(PLAIN_TEXT + line, "utf-8")
    with pytest.raises(error, match=message):
        load_pairs(directory / "invalid.csv")


@pytest.mark.parametrize(
    ("is_dense", "fold_count", "least_fraction"),
    [(False, 10, 0.7), (True, 10, 0.3), (True, 4, 0.1)],
)
def test_each_pair_is_in_one_fold_whose_people_are_not_trained_on(
    tmp_path, is_dense, fold_count, least_fraction
):
    rows = build_rows(40, is_dense=is_dense)
    dataset = load_rows(tmp_path, rows, folds=fold_count)
    assert assert_training_sets(dataset, rows) > least_fraction * len(rows)
    assert [len(fold.same.unique()) for fold in dataset.folds] == [2] * fold_count


def test_pairs_that_share_no_image_give_balanced_folds_and_no_claim_about_people(tmp_path):
    dataset = load_rows(tmp_path, [(f"{x}a.png", f"{x}b.png", x % 2) for x in range(100)])
    assert [(len(fold), int(fold.same.sum())) for fold in dataset.folds] == [(10, 5)] * 10
    assert "identities are unknown" in dataset.protocol()
    assert "share no person" not in dataset.protocol()


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("a,b,same,person_a,person_b", "{a},{b},{same},{p},{q}"),
        ("Subject 2,Subject 1,Image 1,Image 2,Label", "{q},{p},{a},{b},{same}"),
        (",path1,path2,is_same,id1,id2", "1,{a},{b},{same}.0,{p},{q}"),
        ("first,second,person,same", "{a},{b},{p},{same}"),
    ],
)
def test_person_columns_give_identities_in_a_flat_directory(tmp_path, header, template):
    rows = build_rows(12, "_")
    lines = [
        template.format(a=a, b=b, same=same, p=int(a[:2]), q=int(b[:2])) for a, b, same in rows
    ]
    dataset = load_rows(tmp_path, [line.split(",") for line in lines], header)
    assert_training_sets(dataset, rows)
    assert "share no person, as given by the file's person columns" in dataset.protocol()


def test_a_fold_column_defines_the_folds(tmp_path):
    rows = build_rows(12)
    table = [(a, b, int(a[:2]), same) for a, b, same in rows]
    dataset = load_rows(tmp_path, table, "a,b,fold,same", folds=2)
    expected = [sorted(row for row in rows if int(row[0][:2]) == x) for x in range(12)]
    assert [list_rows(dataset, fold) for fold in dataset.folds] == expected
    assert_training_sets(dataset, rows)


@pytest.mark.parametrize("header", ["", "0,1,2", "a,b,same", "person1,person2,match"])
def test_a_first_row_without_extensions_is_kept(tmp_path, header):
    rows = build_rows(3, "_")
    load_rows(tmp_path, rows)
    assert list_rows(load_rows(tmp_path, [("00_0", "00_1", 1), *rows[1:]], header)) == sorted(rows)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("a.png", "c.png", 0, 1, "y", "z"), "line 3: a.png is given as person 'y', but line 2"),
        (("c.png", "d.png", 0, 1, "y", "Y"), "line 3: c.png and d.png are a mismatched pair"),
        (("c.png", "d.png", 0, "", "y", "z"), "line 3: expected a value in the fold column"),
    ],
)
def test_contradictory_or_incomplete_columns_are_rejected(tmp_path, row, message):
    with pytest.raises(ValueError, match=message):
        load_rows(tmp_path, [("a.png", "b.png", 1, 1, "x", "x"), row], "a,b,same,fold,id1,id2")


@pytest.mark.parametrize(
    ("header", "template"),
    [
        (",a,b,same", "{index},{a},{b},{same}.0"),
        ("# a b same", "{a} {b} {same}.000000000000000000e+00"),
        (",0,1,2", "{index},{a},{b},{same}"),
        ("", "{index},{a},{b},{same}"),
        ('"a","b","same"', '"{index}",{a},{b},{same}'),
        ("My pairs,June\na,b,same", "{a},{b},{same}"),
        ("My pairs,June", "{a},{b},{same}"),
        ("Pairs of faces, for a test\na b same", "{a} {b} {same}"),
        ("label,image2,image1,is_same,weight", "0,{b},{a},{same},1"),
        ("number,file_a,file_b,match", "{index},{a_stem},{b_stem},{same}"),
    ],
)
def test_columns_are_selected_by_their_header(tmp_path, header, template):
    rows = build_rows(3, "_")
    load_rows(tmp_path, rows)
    lines = [
        template.format(index=index, a=a, b=b, a_stem=a[:-4], b_stem=b[:-4], same=same)
        for index, (a, b, same) in enumerate(rows)
    ]
    (tmp_path / "pairs.csv").write_text("\n".join([header, *lines]))
    assert list_rows(load_pairs(tmp_path / "pairs.csv")) == sorted(rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,typo,1\na,b,1\na,c,0", "line 1: no such image: typo"),
        (",x,y,", "a header and no rows"),
        ("a,b,2\na,b,1\na,c,0", "line 1: expected two images and 1 or 0"),
        ("a,b,1\na,s1/c.png,0", "line 2: no such image: s1/c.png"),
        ("s1/a,s1/b,1\ns1/a,s2/b,0", "line 2: no such image: s2/b"),
        ("x,y,same,match\na,b,1,1\na,c,0,1", "line 1: expected at most one column"),
        ('a,b,1\na,"c\n\x1b",0', r"line 3: no such image: c\\n\\x1b$"),
    ],
)
def test_an_invalid_row_is_never_dropped_or_given_another_image(tmp_path, text, message):
    for name in "abc":
        (tmp_path / f"{name}.png").touch()
    (tmp_path / "pairs.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_pairs(tmp_path / "pairs.csv")


@pytest.mark.parametrize("template", ["D:\\faces\\{}", "export/{0[0]}{0[1]}/{0}"])
def test_paths_of_another_machine_match_a_flat_directory(tmp_path, template):
    rows = build_rows(3, "_")
    load_rows(tmp_path, rows)
    lines = [f"{template.format(a)},{template.format(b)},{same}\n" for a, b, same in rows]
    (tmp_path / "pairs.csv").write_text("".join(lines))
    assert list_rows(load_pairs(tmp_path / "pairs.csv")) == sorted(rows)
