import json
import shutil
from functools import partial

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import posts, read_rows, write_rows, write_table
from openpyxl.utils.escape import unescape

from modeling_filmsarc import load_detector
from modeling_filmsarc.errors import (
    ArgumentError,
    CheckpointError,
    Code,
    ColumnError,
    InputError,
    LimitError,
    OutputError,
    TableError,
)
from modeling_filmsarc.inference.predict import PredictJob

FORMULAS = ["=1+1", "+cmd", "-so good", "@you hi", " =A1", "a;=1+1", "bell\x07 _x0041_"]


def test_output_keeps_order_and_columns_and_agrees_with_the_pipeline(cli, checkpoint, detect, table):
    rows = [{**row, "prediction": "mine"} for row in read_rows(table)]
    result = cli("predict", checkpoint, "--batch_size", 3, write_rows(table, rows))
    assert result.status == 0 and "Scoring" in result.err
    assert list(result.rows[0]) == [
        *rows[0],
        "prediction_2",
        "probability",
        "error",
        "note",
        "model",
        "filmsarc_version",
        "note_codes",
    ]
    for given, row in zip(rows, result.rows, strict=True):
        answer = detect({**given, "image": table.parent / given["image"]})
        assert given.items() <= row.items() and (row["prediction_2"], row["error"]) == (answer["label"], "")
        assert float(row["probability"]) == pytest.approx(answer["probability"], abs=1e-5)


def test_a_spreadsheets_table_gives_the_clean_tables_scores(cli, checkpoint, table):
    rows = [{f" {k.upper()}": v.replace("/", "\\") for k, v in row.items()} for row in read_rows(table)]
    other = write_rows(table.with_name("excel.csv"), rows, delimiter=";")
    other.write_text("Posts of May\n\n" + other.read_text() + ";;;;\n", encoding="utf-16")
    clean, saved = ([row["probability"] for row in cli("predict", checkpoint, path).rows] for path in (table, other))
    assert saved == clean and len(clean) == 40


def test_one_post_and_the_configs_threshold(cli, checkpoint, table, tmp_path):
    post = ("--text", "what a lovely day", "--image", table.parent / "images/0.png")
    (row,) = cli("predict", checkpoint, *post).rows
    assert list(row) == [
        "text",
        "image",
        "prediction",
        "probability",
        "error",
        "note",
        "model",
        "filmsarc_version",
        "note_codes",
    ]
    copy = shutil.copytree(checkpoint, tmp_path / "copy")
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps({**config, "threshold": float(row["prediction"] == "sarcastic")}))
    assert cli("predict", copy, *post).rows[0]["prediction"] != row["prediction"]


def test_a_text_that_is_cut_gets_a_note(cli, checkpoint, table):
    rows = [row | {"text": "day " * count} for row, count in zip(read_rows(table), (60, 200), strict=False)]
    notes = [row["note_codes"] for row in cli("predict", checkpoint, write_rows(table, rows)).rows]
    assert notes == ["", Code.TRUNCATED]


def test_bad_rows_are_marked_and_the_others_scored(cli, checkpoint, table):
    rows = read_rows(table)[:6]
    expected = cli("predict", checkpoint, write_rows(table, rows)).rows
    (table.parent / "broken.png").write_bytes(posts()[0].image[:200])
    rows[0]["image"], rows[2]["image"], rows[3]["image"], rows[4]["text"] = "", "gone.png", "broken.png", "a" * 200_000
    result = cli("predict", checkpoint, write_rows(table, rows))
    assert result.status == 1 and "4 of 6" in result.err
    expected_codes = [Code.NO_IMAGE, "", Code.MISSING_IMAGE, Code.BROKEN_IMAGE, Code.INVALID_POST, ""]
    assert [row["note_codes"] for row in result.rows] == expected_codes
    for got, good in zip(result.rows, expected, strict=True):
        assert got["prediction"] == ("" if got["error"] else good["prediction"])
    assert cli("predict", checkpoint, table, "--output", table.with_suffix(".xlsx")).refused(LimitError, "Post 5")


def test_urls_are_fetched_once_and_only_good_ones_are_cached(cli, checkpoint, web, tmp_path):
    web.files = {"a.png": posts()[0].image, "page": b"<html>"}
    rows = [{"text": "a lovely day", "image": f"{web.url}/{name}"} for name in ["a.png", "gone", "page"] * 8]
    path = write_rows(tmp_path / "t.csv", rows)
    first = cli("predict", checkpoint, path, "--batch_size", 1).rows
    assert [row["error"][:7] for row in first] == ["", "missing", "broken "] * 8
    assert [path for _, path in web.requests].count("/a.png") == 1
    web.files = {"page": posts()[0].image}
    assert [bool(row["error"]) for row in cli("predict", checkpoint, path).rows[:3]] == [False, True, False]


def test_no_text_becomes_a_formula_and_other_formats_stay_verbatim(cli, checkpoint, table, tmp_path):
    rows = [{**row, "text": text, "=n": "-5"} for row, text in zip(read_rows(table), FORMULAS, strict=False)]
    write_rows(table, rows)
    out = {kind: tmp_path / "new" / f"out.{kind}" for kind in ("csv", "jsonl", "parquet", "xlsx")}
    for path in out.values():
        assert cli("predict", checkpoint, table, "--output", path).status == 0
    lines = [json.loads(line) for line in out["jsonl"].read_text().splitlines()]
    for verbatim in (lines, pq.read_table(out["parquet"]).to_pylist()):
        assert [{name: row[name] for name in rows[0]} for row in verbatim] == rows
    escaped = read_rows(out["csv"])
    assert out["csv"].read_bytes().startswith(b"\xef\xbb\xbf"), "Excel needs the byte-order mark"
    assert [row["text"] for row in escaped] == [f"'{text}" for text in FORMULAS[:5]] + FORMULAS[5:]
    assert escaped[0]["'=n"] == "-5" and cli("predict", checkpoint, table).rows == escaped
    header, *cells = openpyxl.load_workbook(out["xlsx"]).active.iter_rows()
    assert {cell.data_type for row in (header, *cells) for cell in row[:7]} == {"s"}
    assert [(row[0].value, unescape(row[1].value)) for row in cells] == [(row["id"], row["text"]) for row in rows]
    assert [row[7].value for row in cells] == [line["probability"] for line in lines]


def test_parquet_keeps_its_types_and_embedded_images(cli, checkpoint, tmp_path):
    rows = [{"id": 862902619928506372, "text": "a", "image": {"bytes": posts()[0].image, "path": "a.png"}}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "in.parquet")
    for kind in ("parquet", "jsonl", "csv"):
        assert cli("predict", checkpoint, tmp_path / "in.parquet", "--output", tmp_path / f"out.{kind}").status == 0
    assert pq.read_table(tmp_path / "out.parquet", columns=list(rows[0])).to_pylist() == rows


def test_rows_are_written_as_they_are_scored(cli, checkpoint, table, monkeypatch, capsys):
    written, score = [], PredictJob.score
    monkeypatch.setattr(PredictJob, "score", lambda *args: written.append(capsys.readouterr().out) or score(*args))
    cli("predict", checkpoint, table, "--batch_size", 2)
    assert [part.count(".png") for part in written] == [0, 16, 16]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "xlsx"])
def test_an_interruption_leaves_the_old_output_and_only_its_parts(cli, checkpoint, table, monkeypatch, kind):
    output, calls, score = table.parent / f"out/o.{kind}", [], PredictJob.score
    output.parent.mkdir()
    output.write_text("old")

    def interrupted(*arguments):
        if calls:
            raise KeyboardInterrupt
        return calls.append(1) or score(*arguments)

    monkeypatch.setattr(PredictJob, "score", interrupted)
    assert cli("predict", checkpoint, table, "--batch_size", 2, "--overwrite", "--output", output).status == 130
    left = {path.name for path in output.parent.rglob("*") if path.is_file()}
    assert left - {"lock"} == {output.name, "0.parquet"} and output.read_text() == "old"


def test_a_checkpoint_without_images_reads_none_and_needs_attributes(cli, text_checkpoint, tmp_path):
    rows = [{"text": "a", "image": "gone.png", "attributes": words} for words in ("sun", "")]
    first, second = cli("predict", text_checkpoint, write_rows(tmp_path / "t.csv", rows)).rows
    assert first["probability"] and "needs attributes" in second["error"]
    assert cli("predict", text_checkpoint, write_table(tmp_path / "u.csv", 2, ["text"])).refused(
        ColumnError, "--attributes_column"
    )


def test_wrong_calls_are_refused(cli, checkpoint, table, tmp_path):
    before = table.read_bytes()
    assert cli("predict", checkpoint, table, "--output", table).refused(OutputError)
    assert table.read_bytes() == before
    assert cli("predict", checkpoint).refused(ArgumentError)
    assert cli("predict", checkpoint, "--text", "a").refused(ArgumentError, "--image")
    assert cli("predict", checkpoint, table, "--output", "o.pdf").refused(OutputError)
    assert cli("predict", checkpoint, table, "--image_column", "photo").refused(ColumnError, "photo")
    assert cli("predict", checkpoint, table, "--device", "abacus").refused(ArgumentError, "abacus")
    assert cli("predict", checkpoint, table, "--batch_size", "0").refused(ArgumentError, "--batch_size")
    assert cli("predict", checkpoint, tmp_path).refused(TableError)
    assert cli("predict", tmp_path / "nowhere", table).refused(CheckpointError)


@pytest.mark.parametrize("name", ["model.safetensors", "processor_config.json", "tokenizer.json", "config.json"])
@pytest.mark.parametrize("damage", ["gone", "cut", "a list"])
def test_a_damaged_checkpoint_is_refused(cli, checkpoint, table, tmp_path, name, damage):
    file = shutil.copytree(checkpoint, tmp_path / "copy") / name
    file.unlink() if damage == "gone" else file.write_bytes(file.read_bytes()[:300] if damage == "cut" else b"[]")
    assert cli("predict", file.parent, table).refused(InputError, "copy")


def test_evaluate_repeats_the_runs_test_result(cli, checkpoint, results):
    metrics = json.loads(cli("evaluate", checkpoint, "--dataset", "demo", "--json").out)
    tagged = json.loads(cli("evaluate", checkpoint, "--dataset", "demo", "--json", "--use_tagger").out)
    for name in ("f1", "accuracy", "auc"):
        assert metrics[name] == pytest.approx(results[f"test_{name}"], abs=0.003)
        assert tagged[name] == pytest.approx(results[f"test_tagged_{name}"], abs=0.003)
    assert [sum(row) for row in metrics["confusion_matrix"]] == [200, 200]


def test_evaluate_scores_all_of_a_new_table_and_prints_the_matrix(cli, checkpoint, table):
    rows = [{**row, "label": "yes"} for row in read_rows(table)]
    found = sum(row["prediction"] == "sarcastic" for row in cli("predict", checkpoint, table).rows)
    result = cli("evaluate", checkpoint, "--dataset", write_rows(table, rows))
    assert "all, 40 posts" in result.out and "majority class" in result.out and "only one label" in result.err
    assert result.out.split()[-6:] == ["not_sarcastic", "0", "0", "sarcastic", str(40 - found), str(found)]


@pytest.mark.parametrize("batch_size", [1, 32])  # the smaller one takes the way of a job that can be resumed
def test_the_images_words_are_written_on_request(cli, words_checkpoint, table, batch_size):
    rows = [{"text": row["text"], "image": row["image"], "sign": "closed"} for row in read_rows(table)[:9]]
    write_rows(table, [*rows, {"text": "lost", "image": "lost.png", "sign": ""}])
    flags = "--writing_column", "sign", "--batch_size", batch_size, "--output", table.with_name("scored.csv")
    cli("predict", words_checkpoint, table, "--picture_words", *flags)
    first, *_, failed = read_rows(flags[-1])
    answer = load_detector(words_checkpoint)(first["text"], image=table.parent / first["image"], writing="closed")
    assert list(first)[-3:] == ["note_codes", "attributes", "writing"] and failed["attributes"] == ""
    assert first["attributes"] == ", ".join(answer["attributes"]) != "" and first["writing"] == "closed"


@pytest.mark.parametrize(
    ("command", "suffix"),
    [
        ("predict", "csv"),
        ("predict", "xlsx"),
        ("evaluate", "csv"),
        ("explain", "png"),
        ("pick", "csv"),
        ("report", "html"),
    ],
)
def test_only_an_unedited_result_is_replaced_without_the_flag(cli, text_checkpoint, table, tmp_path, command, suffix):
    cli("predict", text_checkpoint, table, "--output", scored := tmp_path / "scored.csv")
    arguments = {
        "predict": (text_checkpoint, table),
        "evaluate": (text_checkpoint, "--dataset", table),
        "explain": (text_checkpoint, "--text", "a day", "--attributes", "sun"),
    }.get(command, (scored,))
    run = partial(cli, command, *arguments, "--output", output := tmp_path / f"out.{suffix}")
    assert [run().status, run().status] == [0, 0]
    output.write_bytes(edited := output.read_bytes() + b"my label")
    assert run().refused(OutputError, output.name, "--overwrite") and output.read_bytes() == edited
    assert run("--overwrite").status == 0 and output.read_bytes() != edited


def test_a_failed_write_names_its_file(cli, text_checkpoint, table):
    assert cli("predict", text_checkpoint, table, "--output", table / "out.csv").refused(OutputError, "out.csv")
