import csv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ninesight import InputError
from ninesight.takes import Annotation, read_annotations, write_annotations


@pytest.fixture
def read_text_as_list(tmp_path):
    (tmp_path / "takes" / "Zoë 1").mkdir(parents=True)

    def read_text_as_list(text, encoding="utf-8"):
        (tmp_path / "clips.csv").write_bytes(text.encode(encoding))
        return read_annotations(tmp_path / "clips.csv")

    return read_text_as_list


@pytest.mark.parametrize(
    "text",
    [
        "path,label,subject,start_s\ntakes/Zoë 1,none,Zoë,1.5",
        "\ufeffsep=;\r\nPath;Label;Subject;Start (s)\r\n;;;\r\ntakes\\Zoë 1;None;Zoë;1,5\r\n\r\n",
        'My gestures\n\nSUBJECT, notes, LABEL, PATH, START_S\nZoë , "a, b", NONE, ./Takes/zoe\u0308 1/, "1,5"',
        "path\tlabel\tsubject\tcondition\tstart_s\tend_s\rtakes/Zoë 1\tnone\tZoë\tClean\t1.5",
    ],
)
def test_spreadsheet_dialects_parse_identically(read_text_as_list, tmp_path, text):
    assert read_text_as_list(text) == [Annotation(tmp_path / "takes" / "Zoë 1", "none", "Zoë", "clean", 1.5)]


def test_labels_and_subjects_ignore_case_and_invisible_characters(read_text_as_list):
    annotations = read_text_as_list("path,label,subject\ntakes,Wave,ann\ntakes,wave,Ann\ntakes,wave\u200b,ann\u00a0")
    assert {(annotation.label, annotation.subject) for annotation in annotations} == {("Wave", "ann")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,lable,subject\ntakes,a,b", "'lable'; did you mean 'label'"),
        ("path,label,subject,start\ntakes,a,b,1", "did you mean 'start_s'"),
        ("path,label,subject,End time\ntakes,a,b,1", "did you mean 'end_s'"),
        ("path,label,subject\ntakes,a\0,b", "line 2: label .* control character"),
        ("path,label,subject\nD:\\takes,a,b", "line 2: .* Windows drive"),
        ("path,label\ntakes,a", "no 'subject' column"),
        ("takes,a,b", "no row of headings"),
        ("path,label,subject\ngone,a,b", "line 2: there is no take"),
        ("path,label,subject\n\ntakes,,b", "line 3: label is empty"),
        ("path,label,subject,condition\ntakes,a,b,leafy", "clean or occluded"),
        ("path,label,subject,start_s\ntakes,a,b,1,5", "do not match the headings"),
        ('path,label,subject\ntakes,a,"b\ntakes,c,d', "Check its quotes"),
        ("path,label,subject,start_s\ntakes,a,b,nan", "plain number"),
        ("path,label,subject,start_s,end_s\ntakes,a,b,2,1", r"end_s \(1.0\) later"),
        ("path,label,subject,depth_mm\ntakes,a,b,2.1", "Give millimetres"),
        ("path;label;subject;depth_mm\ntakes;a;b;2.100", "thousands separator"),
    ],
)
def test_invalid_list_error_names_the_cause(read_text_as_list, text, message):
    with pytest.raises(InputError, match=message):
        read_text_as_list(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf_8_encoding_is_rejected(read_text_as_list, encoding):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read_text_as_list("path,label,subject\ntakes,a,Zoë", encoding)


@given(st.text("=+-@'\",;é1a", min_size=1, max_size=6))
def test_written_text_round_trips_with_formulas_escaped(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("list") / "clips.csv"
    annotations = [Annotation(path.parent / text, text, text, "occluded", 0.125, 2.0, 2100.0)]
    write_annotations(path, annotations)
    assert read_annotations(path, must_exist=False) == annotations
    with path.open(encoding="utf-8-sig") as file:
        assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(file) for cell in row)


def test_format_1_list_loads():
    fixtures = Path(__file__).parents[1] / "fixtures"
    assert read_annotations(fixtures / "clips-1.csv") == [
        Annotation(fixtures / "take-1.mcap", "wave", "ann", "occluded", 0, 0.04, 2100),
        Annotation(fixtures / "take-1.mcap", "none", "bo"),
    ]
