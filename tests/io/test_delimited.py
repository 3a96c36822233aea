from grabtorch.io.delimited import NameIndex


def test_lookup_ignores_leading_directories_but_not_the_parent():
    index = NameIndex(["/data/a/1.jpg", "/data/b/2.jpg"])
    expected = {"b/1.jpg": None, "A\\1": 0, "2.jpg": 1, "D:\\old\\data\\b\\2.jpg": 1}
    assert {query: index.find_index(query) for query in expected} == expected


def test_missing_file_of_a_known_directory_matches_no_other_file():
    index = NameIndex(["11.pgm", "s1/10.pgm"])
    assert (index.find_index("s1/11.pgm"), index.find_index("export/11.pgm")) == (None, 0)
