"""However posts are packed, they give the plain table's."""

import gzip
import io
import shutil
import sys
import zipfile
from pathlib import Path

import datasets
import pandas as pd
import pytest
from helpers import plain_image, read_rows, write_rows
from PIL import Image

from modeling_filmsarc import load_posts
from modeling_filmsarc.data.loading import _read_user_posts, read_posts
from modeling_filmsarc.data.registry import DataOptions, FieldSelection
from modeling_filmsarc.errors import ArgumentError, InputError, TableError
from modeling_filmsarc.images import load_image, read_image_file
from modeling_filmsarc.post import Post
from modeling_filmsarc.tables.images import check_images

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def read(given, **options):
    found = _read_user_posts(
        str(given) if isinstance(given, Path) else given, DataOptions(**options), FieldSelection(writing=True)
    )
    assert not any(post.error for post in found)
    return [(post.text, post.label, post.image and read_image_file(post.image)) for post in found]


def test_packed_piped_and_saved_tables(table, tmp_path_factory, monkeypatch):
    expected, elsewhere = read(table), tmp_path_factory.mktemp("elsewhere")
    monkeypatch.chdir(table.parent)
    frame = pd.read_csv(table)
    assert read(shutil.make_archive(elsewhere / "a", "zip", table.parent.parent, table.parent.name)) == expected
    frame.to_json("posts.JSONL.gz", lines=True, orient="records")
    assert read("posts.JSONL.gz") == read(frame) == expected
    frame.to_excel(sheet := io.BytesIO(), index=False)
    for content in (table.read_bytes(), gzip.compress(frame.to_json(orient="records").encode()), sheet.getvalue()):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
        assert read("-") == expected
    rows = datasets.Dataset.from_pandas(frame).cast_column("image", datasets.Image())
    datasets.DatasetDict(train=rows).save_to_disk(elsewhere / "saved")
    assert read(rows) == read(elsewhere / "saved") == expected
    frame.assign(image=frame.image.str.removeprefix("images/")).to_csv(elsewhere / "bare.csv")
    assert read(elsewhere / "bare.csv", image_dir="images") == expected
    assert sum(load_posts(frame.convert_dtypes().assign(image=pd.NA)).num_rows.values()) == 40


def test_an_imagefolder_and_a_folder_of_memes(tmp_path):
    red, blue = plain_image("red"), plain_image("blue")
    for name, content in {"train/Sarcastic/a.PNG": red, "test/not_sarcastic/b.png": blue, "train/._a.png": b""}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert read(tmp_path) == [("", 0, blue), ("", 1, red)]
    assert [post.split for post in read_posts(str(tmp_path), DataOptions(), FieldSelection())] == ["test", "train"]
    write_rows(tmp_path / "train/metadata.csv", [{"file_name": "Sarcastic/a.PNG", "text": "hi", "label": 0}])
    assert read(tmp_path) == [("hi", 0, red)]


def test_predict_and_evaluate_take_several_inputs(cli, checkpoint, table):
    rows = read_rows(table)
    halves = (
        write_rows(table.with_name("a.csv"), rows[:20]),
        write_rows(table.with_name("b.csv"), [row | {"x": 1} for row in rows[20:]]),
    )
    joined, whole = cli("predict", checkpoint, *halves).rows, cli("predict", checkpoint, table).rows
    assert [float(row["probability"]) for row in joined] == pytest.approx(
        [float(row["probability"]) for row in whole], abs=1e-5
    )
    assert [(row["file"], row["x"]) for row in joined[19:21]] == [(str(halves[0]), ""), (str(halves[1]), "1")]
    assert "all, 40 posts" in cli("evaluate", "--dataset", *halves, checkpoint).out
    assert "40 posts" in cli("audit", "--dataset", *halves).out
    assert len(cli("predict", checkpoint, table.parent / "images").rows) == 40


@pytest.mark.parametrize("name", ["t.csv.gz", "t.zip"])
def test_a_damaged_or_huge_archive_is_refused(table, name, monkeypatch):
    pd.read_csv(table).to_csv(
        path := table.with_name(name),
        compression={"method": "zip", "archive_name": "t.csv"} if "zip" in name else "gzip",
    )
    with monkeypatch.context() as patch, pytest.raises(InputError, match="unpacks to more than the limit"):
        patch.setattr("modeling_filmsarc.tables.inputs.MAX_UNPACKED_BYTES", 100)
        read(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=f"{name} cannot be unpacked"):
        read(path)


def test_zstandard_with_the_long_window_of_reddits_dumps(tmp_path, monkeypatch):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    content = packer.compress(b'{"text": "a", "label": 1}\n') + packer.flush()
    with pytest.raises(zstd.ZstdError, match="too much memory"):
        zstd.decompress(content)
    (path := tmp_path / "RC_2024.05.zst").write_bytes(content)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert read(path) == read(tmp_path) == read("-") == [("a", 1, None)]
    for damaged in (content[:-4], b"text"):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="cannot be unpacked"):
            read(path)


def test_no_table_in_a_zip_file_is_dropped_in_silence(tmp_path, caplog):
    def zipped(*names):
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            archive.writestr("sarcastic/a.png", plain_image())
            for name in names:
                content = f"text,label\n{name},0\n".encode()
                archive.writestr(name, gzip.compress(content) if name.endswith(".gz") else content)
        caplog.clear()
        return [text for text, _, _ in read(tmp_path / "a.zip")]

    assert zipped("tables/new/t.csv", "README.txt") == ["tables/new/t.csv"] and not caplog.text
    assert zipped("t.csv.gz") == ["t.csv.gz"]
    assert zipped("t.csv", "old/t.csv", "t.xls") == ["t.csv"] and "2 files" in caplog.text
    assert zipped("t.txt") == [""] and "such as t.txt" in caplog.text
    with pytest.raises(TableError, match="t.xls"):
        zipped("t.xls")


def test_labels_under_other_names_and_rows_without_one(tmp_path, caplog):
    path = write_rows(
        tmp_path / "t.csv", [{"text": "a", "label": one} for one in ("SI\u0301", "Ironic", "", "NA", "no", "-1")]
    )
    assert [label for _, label, _ in read(path, sarcastic_label="ironic, sí", sincere_label="-1")] == [1, 1, 0, 0]
    assert "leaving out 2 rows" in caplog.text
    with pytest.raises(ArgumentError, match="sarcastic_label"):
        load_posts("demo", sarcastic_label="x")


def test_several_images_become_one_of_the_first_four():
    colours = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (0, 0, 0), (9, 9, 9)]
    first, *others = (plain_image(colour) for colour in colours)
    check_images([post := Post(image=[first, *others])])
    tiles = load_image(post.image).resize((2, 2), Image.Resampling.NEAREST)
    assert list(tiles.tobytes()) == pytest.approx([value for colour in colours[:4] for value in colour], abs=3)


def test_the_image_cache_has_a_limit_and_an_off_switch_and_respects_no_store(web, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path))
    image = plain_image() + bytes(400_000)
    web.files = dict.fromkeys("abc", image) | {"secret": lambda: (200, image, {"Cache-Control": "private, No-Store"})}

    def fetched(*names):
        web.requests.clear()
        for name in names:
            check_images([post := Post(location="here", image=f"{web.url}/{name}")])
            assert read_image_file(post.image) == image
        return [path[1:] for _, path in web.requests]

    monkeypatch.setenv("FILMSARC_PICTURE_CACHE_MB", "0")
    assert fetched("a", "a") == ["a", "a"] and not list(tmp_path.iterdir())
    monkeypatch.setenv("FILMSARC_PICTURE_CACHE_MB", "1")
    assert fetched("secret", "secret", "a", "b", "a") == ["secret", "secret", "a", "b"]
    fetched("c")
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.val")) <= 1_000_000


def test_the_program_expands_wildcards_where_the_shell_does_not(cli, text_checkpoint, tmp_path):
    for name in "ab":
        write_rows(tmp_path / f"{name}.csv", [{"text": name, "attributes": "sun"}])
    assert [row["text"] for row in cli("predict", text_checkpoint, tmp_path / "*.csv").rows] == ["a", "b"]
