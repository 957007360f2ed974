"""A table as people save it gives the clean table's rows, or a message that names the cause."""

import json
import re
import zipfile

import datasets
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from helpers import codes, write_rows
from stand_in import Repo

from modeling_filmsarc.data.loading import read_posts
from modeling_filmsarc.data.registry import DataOptions, FieldSelection
from modeling_filmsarc.errors import Code, ColumnError, InputError, LabelError, LimitError, TableError
from modeling_filmsarc.tables.cells import parse_list
from modeling_filmsarc.tables.readers import Table

ROWS = [
    {"id": "862902619928506372", "text": 'It’s “great”; déjà vu, and "so" naïve', "label": "1"},
    {"id": "007", "text": "two\nlines\tand a tab", "label": "0"},
    {"id": "3", "text": "NA", "label": "0"},
]
EXPECTED = [(row["id"], row["text"], int(row["label"])) for row in ROWS]


def read(path, **options):
    posts = read_posts(str(path), DataOptions(**options), FieldSelection(images=False))
    assert not any(post.error for post in posts)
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
        with pytest.raises(InputError, match="`encoding`"):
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
    ("name", "content", "error", "names"),
    [
        ("t.csv", "", TableError, "t.csv"),
        ("t.tsv", "\ufeff\r\n \n", TableError, "t.tsv"),
        ("t.csv", "tweet,label\na,1", ColumnError, "`text_column`"),
        ("t.csv", "text,label\n", TableError, "t.csv"),
        ("t.csv", "text,Text,label\na,b,1", ColumnError, "'text'"),
        ("t.csv", "text,label,label\na,0,1", ColumnError, "'label'"),
        ("t.csv", "text,label\nfine,1\nwell, well,1", TableError, "row 3"),
        ("t.csv", 'text,label\n"open,1\nnext,0', TableError, "row 2"),
        ("t.jsonl", '{"text": "a"}\n{"text"', TableError, "line 2"),
        ("t.json", "[1]", TableError, "row 1"),
        ("t.json", "[{", TableError, "t.json"),
        ("t.xlsx", "text", TableError, "t.xlsx"),
        ("t.parquet", "text", TableError, "t.parquet"),
        ("t.xls", "text", TableError, ".xlsx"),
        ("t.json", '{"a": [{"text": "a"}], "b": [{"text": "b"}]}', ColumnError, "`records_path`"),
        pytest.param("t.jsonl", '{"text": "a", "x": ' + "[" * 900 + "]" * 900 + "}", LimitError, "50", id="deep"),
        pytest.param("t.jsonl", "[" * 200_000 + "]" * 200_000, LimitError, "t.jsonl", id="bottomless"),
    ],
)
def test_a_faulty_table_names_the_cause(tmp_path, name, content, error, names):
    (tmp_path / name).write_text(content)
    with pytest.raises(error, match=names):
        read(tmp_path / name)


@pytest.mark.parametrize("indent", [None, 1])
def test_posts_inside_a_wrapper_are_found_or_named(tmp_path, indent):
    path = tmp_path / "t.json"
    for wrapper in ({"data": ROWS}, {"ok": True, "result": {"users": [{"name": "a"}], "items": ROWS}}):
        path.write_text(json.dumps(wrapper, indent=indent))
        assert read(path) == EXPECTED
    path.write_text('{"data": [\n' + ",\n".join(map(json.dumps, ROWS)) + "\n]}")
    assert read(path) == EXPECTED
    path.write_text(json.dumps({"old": ROWS[:1], "new": {"posts": ROWS}}, indent=indent))
    assert read(path, records_path="new.posts") == EXPECTED


def test_no_sheet_of_posts_and_no_line_of_a_list_is_dropped(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        for title, rows in {"May": ROWS[:1], "June": ROWS[1:]}.items():
            pd.DataFrame(rows).to_excel(book, sheet_name=title, index=False)
    assert read(tmp_path / "t.xlsx") == EXPECTED
    texts = ["Oh great, it rains again", "the text is late", "fine"]
    (tmp_path / "t.txt").write_text("\n".join(texts))
    assert [row["text"] for _, row in Table(tmp_path / "t.txt")] == texts


def test_a_row_may_have_ten_thousand_columns_and_a_soft_label(tmp_path):
    (tmp_path / "t.csv").write_text(f"text;label{';x' * 10_000}\na;0,25{';1' * 10_000}\n")
    assert read(tmp_path / "t.csv") == [("2", "a", 0.25)]


@pytest.mark.parametrize("label", ["-1", "2", "maybe", "1.5"])
def test_an_unclear_label_is_never_guessed(tmp_path, label):
    path = write_rows(tmp_path / "t.csv", [{"text": "a", "label": label}])
    (post,) = read_posts(str(path), DataOptions(), FieldSelection(images=False))
    assert post.label is None and isinstance(post.error, LabelError)


def posts_of(path):
    return read_posts(str(path), DataOptions(), FieldSelection())


def test_a_lone_quotation_mark_in_a_tsv_is_text(tmp_path):
    texts = ['"best commute ever, they said', "a day", 'my screen is 27"', '"Lovely" weather']
    (tmp_path / "t.tsv").write_text("text\tlabel\n" + "".join(f"{text}\t1\n" for text in [*texts, '"say ""hi"""']))
    assert [text for _, text, _ in read(tmp_path / "t.tsv")] == [*texts, 'say "hi"']


def test_one_cut_character_in_utf8_is_refused_and_not_read_as_mojibake(tmp_path):
    (tmp_path / "t.csv").write_bytes(("text,label\n" + "it’s café time 🙄,1\n" * 30).encode() + b"cut \xf0\x9f,0\n")
    with pytest.raises(TableError):
        read(tmp_path / "t.csv")


def test_lists_as_pandas_numpy_and_json_write_them(tmp_path):
    cells = ["['wet road', \"it's\"]", "['wet road' \"it's\"]", '["wet road", "it\'s"]', "[]", "[sic] sun"]
    rows = [{"text": "a", "label": 1, "attributes": cell, "image": "[]"} for cell in cells]
    posts = posts_of(write_rows(tmp_path / "t.csv", rows))
    assert [post.attributes for post in posts] == [["wet road", "it's"]] * 3 + [[], ["[sic]", "sun"]]
    assert not any(post.image or post.error for post in posts)
    images = [[], ["a.png"], ["a.png", "b.png"], {"media_keys": ["3_1"]}]
    (tmp_path / "t.json").write_text(json.dumps([{"text": "a", "label": 1, "image": image} for image in images]))
    none, one, two, other = posts_of(tmp_path / "t.json")
    assert (none.image, none.error, one.image) == (None, None, str(tmp_path / "a.png"))
    assert two.images == [one.image, str(tmp_path / "b.png")] and codes(other) == [Code.MISSING_IMAGE]


def rezipped(path, change):
    with zipfile.ZipFile(path) as archive:
        parts = {name: change(name, archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("linked", [True, False])
def test_excels_formulas_escapes_and_links(tmp_path, linked):
    sheet = openpyxl.Workbook().active
    sheet.append(["text", "label", "image"])
    sheet.append(["=) what a day", 1, '=HYPERLINK("https://example.com/a.png","photo")'])
    sheet.append(["a_x000D_b _xD83D__xDE44_ _x005F_x0041_", "=2-1", "photo"])
    sheet.append(["=so good", 0])
    if linked:
        sheet["C3"].hyperlink = sheet["A3"].hyperlink = "https://example.com/b.png"
    sheet.parent.save(path := tmp_path / "t.xlsx")
    results = rb"(2-1</f>)<v\s*/?>(?:</v>)?", rb"(good</f>)<v\s*/?>(?:</v>)?"
    rezipped(path, lambda _, xml: re.sub(results[1], rb"\1<v>0</v>", re.sub(results[0], rb"\1<v>1</v>", xml)))
    assert [(post.text, post.label, post.image) for post in posts_of(path)] == [
        ("=) what a day", 1, "https://example.com/a.png"),
        ("a\rb 🙄 _x0041_", 1, "https://example.com/b.png" if linked else str(tmp_path / "photo")),
        ("=so good", 0, None),
    ]


def test_an_escape_in_excels_shared_strings_is_undone_once(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["text", "label"], ["_x0041_ \x07", 1], ["=) so good", 0]]):
            sheet.write_row(number, 0, row)
    assert read(tmp_path / "t.xlsx") == [("2", "_x0041_ \x07", 1), ("3", "=) so good", 0)]


def test_an_xlsx_that_unpacks_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr("modeling_filmsarc.tables.excel.MAX_UNPACKED_BYTES", 1_000_000)
    openpyxl.Workbook().save(path := tmp_path / "t.xlsx")
    rezipped(path, lambda name, content: bytes(2_000_000) if "sheet1" in name else content)
    with pytest.raises(LimitError):
        read(path)


@pytest.mark.parametrize(
    ("names", "first"), [(["sarcastic", "not_sarcastic"], 1), (["Sarcastic", "other"], 1), (["non_irony", "irony"], 0)]
)
def test_a_class_labels_names_decide_what_its_numbers_mean(hub, tmp_path, names, first):
    rows = datasets.Dataset.from_dict({"text": ["a", "b"], "label": [0, 1]})
    rows.cast_column("label", datasets.ClassLabel(names=names)).to_parquet(path := tmp_path / "train.parquet")
    hub.repos["dataset", f"someone/{names[1]}"] = Repo(files={path.name: path.read_bytes()})
    for source in (path, f"someone/{names[1]}"):
        assert [post.label for post in posts_of(source)] == [first, 1 - first]


def test_a_hub_datasets_config_can_be_named(hub):
    card = "".join(f"- {{config_name: {name}, data_files: {name}.csv}}\n" for name in "ab")
    files = {f"{name}.csv": f"text,label\n{name},1\n".encode() for name in "ab"}
    hub.repos["dataset", "someone/two"] = Repo(files=files | {"README.md": f"---\nconfigs:\n{card}---\n".encode()})
    assert read("someone/two", dataset_config="b") == [("0", "b", 1)]


def test_a_cell_may_be_longer_than_the_csv_modules_usual_limit(tmp_path):
    (post,) = posts_of(write_rows(tmp_path / "t.csv", [{"text": "a", "label": 1, "note": "x" * 200_000}]))
    assert post.text == "a"


def test_a_json_list_in_a_cell_keeps_its_escaped_letters():
    assert parse_list(json.dumps(["café.jpg", 'a "b"'])) == ["café.jpg", 'a "b"']
