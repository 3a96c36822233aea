import pytest

from grabtorch.features.scales import format_scale
from grabtorch.pipeline.config.loading import load_experiment


def test_a_config_may_have_a_byte_order_mark_crlf_and_backslashes(tmp_path):
    text = "data:\n  path: images\\mine\n\nmethods:\n  - name: Zoë\n"
    (tmp_path / "c.yaml").write_text(text, "utf-8-sig", newline="\r\n")
    experiment = load_experiment(tmp_path / "c.yaml")
    assert (experiment.methods[0].name, experiment.data.path) == (
        "Zoë",
        str(tmp_path / "images/mine"),
    )


def test_the_thesis_scales_config_names_each_method_after_its_scale():
    methods = load_experiment("thesis-scales").methods
    assert len(methods) == 16
    for method in methods:
        assert method.name.replace("-9-9", "-9") == format_scale(*method.features.scales)


def load_text(directory, text):
    (directory / "c.yaml").write_text(text)
    return load_experiment(directory / "c.yaml")


@pytest.mark.parametrize(
    "template",
    [
        "methods:\n  - name: a\n    metric: X\n    learn: X\n    alignment: X\n    features: X",
        "methods: [{name: a, subspace: X, piecewise: X}]\nidentification: X\ndata: X",
        "methods: [{name: a, views: [{alignment: X}]}]\ndata:\n  rendered: X",
    ],
)
def test_a_section_without_a_value_has_its_defaults(tmp_path, template):
    empty, explicit = (load_text(tmp_path, template.replace("X", x)) for x in ("", "{}"))
    assert empty == explicit


def test_an_explicit_null_omits_a_section(tmp_path):
    text = "methods: [{name: a, metric: null, learn: ~, features: {lighting: }}]"
    assert load_text(tmp_path, text) == load_text(tmp_path, "methods: [{name: a}]")


def test_a_merged_key_may_be_overridden(tmp_path):
    text = "methods: [&first {name: a, mirror: true}, {<<: *first, name: b}]"
    methods = load_text(tmp_path, text).methods
    assert [(method.name, method.mirror) for method in methods] == [("a", True), ("b", True)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("methods:\n  - name: a\n    svm: {}\n    name: b", "line 4: the key 'name' .* line 2"),
        ("methods: [{name: a, svm: {C: [1], C: [2]}}]", "line 1: the key 'C'"),
        ("methods: [{name: a, alignment: null}]", r"methods\[0\]\.alignment: .*\{by: none\}"),
        ("methods: [{name: a, patches: }]", r"patches\.parts: Field required"),
        ('methods: [{name: a, "\\e[2J\\n": 1}]', r"\\x1b\[2J\\n: unknown key"),
        ("methods: [{name: a, density: {use: append}, mesh: {file: a.obj}}]", "no such mesh"),
        ("methods: [{name: a, descriptor: {name: eigenfaces, components: 99999}}]", "at most"),
        (f"methods: [{{name: a}}]\ndata: {{rendered: {{people: {10**30}}}}}", "100,000"),
        ("methods: &a [*a]", "alias contains itself"),
        ("title: !!bool 2", "form of its tag"),
        pytest.param("[" * 1000, "nested too deeply", id="deep nesting"),
        pytest.param(
            "a0: &a0 {x: 1}\n"
            + "".join(f"a{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}]}}\n" for i in range(60)),
            "more than 100,000 values",
            id="exponential aliases",
        ),
    ],
)
def test_error_names_the_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"c\.yaml: .*{message}"):
        load_text(tmp_path, text)
