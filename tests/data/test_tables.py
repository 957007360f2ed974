"""A table as people save it gives the clean table's rows, or a message that names the cause."""

import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import write_rows

from modeling_filmsarc.data.arguments import DataOptions
from modeling_filmsarc.data.post import Wanted
from modeling_filmsarc.data.user_data import user_posts
from modeling_filmsarc.errors import InputError

ROWS = [
    {"id": "862902619928506372", "text": 'It’s “great”; déjà vu, and "so" naïve', "label": "1"},
    {"id": "007", "text": "two\nlines\tand a tab", "label": "0"},
    {"id": "3", "text": "NA", "label": "0"},
]
EXPECTED = [(row["id"], row["text"], int(row["label"])) for row in ROWS]


def read(path, **options):
    posts = user_posts(str(path), DataOptions(**options), Wanted(photos=False))
    assert not any(post.problem for post in posts)
    return [(post.id, post.text, post.label) for post in posts]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_separators_and_encodings(tmp_path, separator, encoding):
    assert read(write_rows(tmp_path / "t.csv", ROWS, encoding, delimiter=separator)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "encoding"), [("Какая прекрасная погода сегодня", "cp1251"), ("今日は素晴らしい天気ですね", "cp932")]
)
def test_other_windows_code_pages(tmp_path, text, encoding):
    assert read(write_rows(tmp_path / "t.csv", [{"text": text, "label": 1}], encoding)) == [("2", text, 1)]


def test_the_encoding_can_be_named(tmp_path):
    path = write_rows(tmp_path / "t.csv", [{"text": "café", "label": 1}], "cp850")
    assert read(path, encoding="cp850") == [("2", "café", 1)]
    for wrong in ("utf-8", "nonsense"):
        with pytest.raises(InputError, match="--encoding"):
            read(path, encoding=wrong)


@pytest.mark.parametrize(
    "content",
    [
        'My posts, the text of each; 2026\n\n"ID";" Text ";LABEL;;\r\n;;;;\n5;a, b;Yes;;\n\n',
        "sep=;\nid;text;label\r5;a, b;TRUE",
        'id, text, label\n5, "a, b", Sarcastic\n',
        'id,text,label\n5,"a, b",1.0\n',
        '"Notes, if any";id;text;label\n;5;a, b;1\n',
    ],
)
def test_titles_empty_rows_and_typed_headers(tmp_path, content):
    (tmp_path / "T.CSV").write_bytes(content.encode())
    assert read(tmp_path / "T.CSV") == [("5", "a, b", 1)]


def test_json_parquet_and_xlsx(tmp_path):
    typed = [{**row, "label": row["label"] == "1"} for row in ROWS]
    typed[0]["id"] = int(typed[0]["id"])
    (tmp_path / "a.json").write_text(json.dumps(typed, indent=1), encoding="utf-8-sig")
    (tmp_path / "b.jsonl").write_text("\n\n".join(map(json.dumps, typed)))
    (tmp_path / "c.json").write_text("\n".join(map(json.dumps, typed)))
    (tmp_path / "list.jsonl").write_text("\n" + json.dumps(typed))
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "d.parquet")
    book = openpyxl.Workbook()
    book.active.append(["A cover sheet"])
    sheet = book.create_sheet()
    for row in (["Title"], [], [None, "ID", "Text", "Label"], *([None, i, t, float(n)] for i, t, n in EXPECTED), []):
        sheet.append(row)
    book.save(tmp_path / "e.xlsx")
    for path in tmp_path.iterdir():
        assert read(path) == EXPECTED, path


def test_other_column_names(tmp_path):
    path = write_rows(tmp_path / "t.csv", [{"Tweet Text": "a", "is sarcastic": "not sarcastic"}])
    assert read(path, text_column="tweet_text", label_column="IsSarcastic") == [("2", "a", 0)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "no column 'text'"),
        ("t.csv", "tweet,label\na,1", "--text_column"),
        ("t.csv", "text,label\n", "no rows"),
        ("t.csv", "text,Text,label\na,b,1", "more than one column"),
        ("t.csv", "text,label,label\na,0,1", "more than one column"),
        ("t.csv", "text,label\nfine,1\nwell, well,1", "row 3 has more cells"),
        ("t.csv", 'text,label\n"open,1\nnext,0', "row 2.*quotation"),
        ("t.jsonl", '{"text": "a"}\n{"text"', "line 2"),
        ("t.json", "[1]", "not an object"),
        ("t.json", "[{", "not a readable .json"),
        ("t.xlsx", "text", "not a readable .xlsx"),
        ("t.parquet", "text", "not a readable .parquet"),
        ("t.xls", "text", "Save it as"),
    ],
)
def test_a_faulty_table_names_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


@pytest.mark.parametrize("label", ["-1", "2", "maybe", "", "0.5"])
def test_an_unclear_label_is_never_guessed(tmp_path, label):
    path = write_rows(tmp_path / "t.csv", [{"text": "a", "label": label}])
    (post,) = user_posts(str(path), DataOptions(), Wanted(photos=False))
    assert post.label is None and "label" in post.problem
