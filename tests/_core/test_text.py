import sys
import unicodedata

import pytest

from grabtorch._core.text import escape_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\x1b[31mb", r"a\x1b[31mb"),
        ("a\r\n\tb", r"a\r\n\tb"),
        ("\x9b2J", r"\x9b2J"),
        ("a\u202egnp.exe", r"a\u202egnp.exe"),
        ("caf\udce9", r"caf\udce9"),
    ],
)
def test_control_characters_become_escape_sequences(text, expected):
    assert escape_text(text) == escape_text(expected) == expected


@pytest.mark.parametrize("text", [r"C:\new\José.jpg", "山田\u3000太郎", "a\u200cb", ":smile: [b]"])
def test_ordinary_names_are_unchanged(text):
    assert escape_text(text) == text


def test_every_character_gives_one_encodable_line():
    escaped = escape_text("".join(map(chr, range(sys.maxunicode + 1))))
    assert len(escaped.splitlines()) == 1
    assert not {"Cc", "Cs"} & set(map(unicodedata.category, escaped))
