"""Any input gives a valid result, or a `ValueError` that names the file, within a time limit."""

import copy
import time

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from grabtorch import load_pairs, read_points
from grabtorch.pipeline.config.loading import load_experiment

MAX_CPU_SECONDS = 5
TOKENS = [
    *",;\t \n\r\"'\0\x1b\ufeff{}[]:#-/\\.",
    *("", "0", "1", "-1", "1.0", "1e39", "nan", "inf", "²", "9" * 5000, "..", "~nobody/", "C:\\"),
    *("same", "fold", "person1", "image", "x1", "nose_y", "format_version", "n_points: 5"),
    *("a.png", "s/", "a/" * 20_000, "&a ", "*a", "<<: ", "!!int ", "!!python/name:os.getcwd "),
]
COORDINATES = "40,50,80,50,60,72,44,92,76,92"
PAIR_TABLES = [
    "a.png,b.png,1\na.png,s/c.png,0\ns/c,s/d,1\n",
    ",first,second,fold,same,person1,person2\n0,a,b,1,1.0,p,p\n1,a,s/c.png,2,0.0,p,q\n",
]
LANDMARK_TABLES = [
    f"a.png,{COORDINATES}\ns/c.png,{COORDINATES}\n",
    f"2\nx0,y0,x1,y1,x2,y2,x3,y3,x4,y4\na.png,{COORDINATES}\nb,{COORDINATES}\n".replace(",", " "),
    "image;left_pupil_x;left_pupil_y;right_pupil_x;right_pupil_y;format_version\na;4,5;5;9;5;1\n",
]
PTS_FILES = ["version: 1\nn_points: 5\n{\n41 51\n81 51\n61 73\n45 93\n77 93\n}\n"]
METHODS = [
    {"features": {"scales": [3, [5, 7]], "grid": [2, 2], "blur": 3, "threshold": 0.0}},
    {"features": {"temperature": 0.1}, "metric": {"dimensions": 5}, "learn": {"epochs": 1}},
    {"alignment": {"size": [32, 32], "eyes": [[8, 8], [24, 8]]}, "svm": {"C": [1]}},
    {"patches": {"parts": ["chin"], "cells": 2, "side": 4}, "subspace": {"ridge": 0.1}},
    {"descriptor": {"name": "eigenfaces", "components": 3}, "head": {"name": "euclidean"}},
    {"piecewise": {"rule": "tertiles", "smooth": 1.0}},
    {"density": {"use": "boost", "c": 1}, "mesh": {"pose": "thesis", "file": None}},
    {"views": [{"alignment": {"by": "none"}, "features": {"lighting": "dxx"}}]},
]
CONFIGS = [
    {"title": "a", "data": {"rendered": {"people": 8}}, "methods": [{"name": "a", **method}]}
    for method in METHODS
] + [{"identification": {"gallery": "a.txt"}, "methods": [{"name": "a", "model": "a.safetensors"}]}]
NUMBERS = st.sampled_from([0, -1, 1, 2, 0.5, 1e-300, 1e300, 10**5, 10**9 + 1, 10**30, 10**400])
VALUES = st.recursive(
    NUMBERS | st.none() | st.booleans() | st.sampled_from(TOKENS),
    lambda x: st.lists(x, max_size=3) | st.dictionaries(st.sampled_from(["name", "by", 1]), x),
    max_leaves=4,
)


@st.composite
def mutate_text(draw, samples):
    """Replaces a few short spans of a valid sample by tokens or arbitrary bytes."""
    content = draw(st.sampled_from(samples)).encode()
    replacements = st.sampled_from(TOKENS).map(str.encode) | st.binary(max_size=2)
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(content)))
        stop = start + draw(st.sampled_from([0, 1, 2, 5, 20, len(content)]))
        content = content[:start] + draw(replacements) + content[stop:]
    return content


def list_entries(value):
    """Returns the container and the key of each nested value."""
    keys = (
        range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    )
    return [entry for key in keys for entry in [(value, key), *list_entries(value[key])]]


@st.composite
def mutate_config(draw):
    config = copy.deepcopy(draw(st.sampled_from(CONFIGS)))
    entries = list_entries(config)[::-1]
    container, key = entries[draw(st.integers(0, len(entries) - 1))]
    container[key] = draw(NUMBERS | VALUES)
    return yaml.safe_dump(config).encode()


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzzing")
    (path / "s").mkdir()
    for name in ("a.png", "b.png", "s/c.png", "s/d.png"):
        (path / name).write_text(name)
    return path


def parse_content(parse, path, content):
    """Returns the result, or None after a well-formed error."""
    path.write_bytes(content)
    start, result, message = time.process_time(), None, str(path)
    try:
        result = parse(path)
    except ValueError as error:
        message = str(error)
    assert time.process_time() - start < MAX_CPU_SECONDS
    assert str(path) in message
    assert not {"\n", "\x1b"} & set(message)
    return result


def read_landmarks(path):
    return read_points(path, [str(path.parent / name) for name in ("a.png", "s/c.png")])


@pytest.fixture(scope="module", autouse=True)
def _parse_samples(directory):
    """Checks that the samples are valid, and keeps imports and compilation out of the timings."""
    configs = list(map(yaml.safe_dump, CONFIGS))
    for parse, name, samples in (
        (load_pairs, "pairs.csv", PAIR_TABLES),
        (read_landmarks, "points.csv", LANDMARK_TABLES),
        (read_landmarks, "a.pts", PTS_FILES),
        (load_experiment, "config.yaml", configs),
    ):
        for sample in samples:
            (directory / name).write_text(sample)
            parse(directory / name)


@settings(max_examples=150)
@given(content=mutate_text(PAIR_TABLES))
def test_pair_tables(directory, content):
    if dataset := parse_content(load_pairs, directory / "pairs.csv", content):
        assert all(path.is_file() for path in dataset.images)


@pytest.mark.parametrize(("name", "samples"), [("p.csv", LANDMARK_TABLES), ("a.pts", PTS_FILES)])
@settings(max_examples=100)
@given(data=st.data())
def test_landmark_files(directory, name, samples, data):
    points = parse_content(read_landmarks, directory / name, data.draw(mutate_text(samples)))
    assert points is None or (points.shape == (2, 68, 2) and not points.isinf().any())


@settings(max_examples=150)
@given(content=mutate_config() | mutate_text(list(map(yaml.safe_dump, CONFIGS))))
def test_configs(directory, content):
    if experiment := parse_content(load_experiment, directory / "config.yaml", content):
        assert all(isinstance(method.name, str) for method in experiment.methods)
