"""What earlier releases saved must open whole, and score as it did."""

import json
from pathlib import Path

import pytest
from helpers import probabilities, read_rows, without_package

import modeling_filmsarc
from modeling_filmsarc import FilmSarcPipeline, load_posts
from modeling_filmsarc.errors import CheckpointError, Code
from modeling_filmsarc.inference.checkpoint import Checkpoint, load_detector
from modeling_filmsarc.report.scored_table import ScoredTable, ScoredTableOptions
from modeling_filmsarc.switches import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures"
FORMATS = [FIXTURES / f"format_{version}" for version in range(1, FORMAT_VERSION + 1)]


def stored_posts(fixture):
    posts = json.loads((fixture / "scores.json").read_bytes())
    return [{**post, "image": post["image"] and fixture / post["image"]} for post in posts]


@pytest.mark.parametrize("fixture", FORMATS, ids=lambda path: path.name)
def test_todays_code_gives_the_stored_scores(fixture):
    model, processor = Checkpoint(fixture / "checkpoint").load()
    assert processor.text_cleaning == "benchmark"
    if fixture.name == "format_5":  # its logits are of whole texts. The next test has its passages.
        processor.passage_tokens = 0
    detect = FilmSarcPipeline(model, processor=processor, device="cpu")
    for post in stored_posts(fixture):
        assert {"benchmark", "light", "leaky"} <= post["logits"].keys()
        for processor.text_cleaning, logit in post["logits"].items():
            inputs = processor(
                post["text"],
                post["image"],
                post.get("attributes"),
                writing=post.get("writing"),
                context=post.get("context"),
            )
            assert model(**inputs).logits[0].tolist() == pytest.approx([0, logit], abs=1e-4)
            assert detect(post)["attributes"] == post["words"]


def test_a_long_post_gets_the_score_of_format_5s_own_pipeline():
    script = """
from transformers import pipeline
detect = pipeline("sarcasm-detection", model=sys.argv[1], trust_remote_code=True)
print(detect(sys.argv[2])["probability"])
"""
    folder, text = FIXTURES / "format_5/checkpoint", "Another awful walk. " * 30 + "What a lovely day!"
    model, processor = Checkpoint(folder).load()
    assert len(processor.split_text(text)) > 1
    probability = model(**processor(text)).logits.softmax(dim=1)[0, 1].item()
    assert probability == pytest.approx(without_package(script, folder, text), abs=1e-5)


def test_the_code_inside_each_checkpoint_still_runs_on_todays_libraries():
    script = """
from transformers import AutoModel, AutoProcessor
def logit(folder, post):
    model, processor = (kind.from_pretrained(folder, trust_remote_code=True) for kind in (AutoModel, AutoProcessor))
    return model(**processor(**post)).logits[0, 1].item()
print(json.dumps([logit(*case) for case in json.loads(sys.argv[1]).items()]))
"""
    firsts, cases = {fixture: stored_posts(fixture)[0] for fixture in FORMATS}, {}
    for fixture, post in firsts.items():
        words = {key: post[key] for key in post.keys() & {"text", "writing"}}
        cases[str(fixture / "checkpoint")] = {**words, "images": str(post["image"])}
    stored = [post["logits"]["benchmark"] for post in firsts.values()]
    assert without_package(script, json.dumps(cases)) == pytest.approx(stored, abs=1e-4)


def test_an_exported_dataset_opens_whole():
    splits = load_posts(FIXTURES / "format_1/dataset")
    assert splits.num_rows == {"train": 2, "validation": 1, "test": 1}
    row = splits["test"][0]
    assert row.pop("image").size == (60, 40)
    assert row == {
        "id": "862902619928506375",
        "text": " synthetic  post 3 🙄",
        "attributes": ["wet road", "sun"],
        "label": 1,
    }


def test_the_exported_names_stay():
    classes = {f"FilmSarc{name}" for name in ("Config", "Model", "Processor", "Pipeline", "Trainer")}
    assert (
        {*classes, "load_posts", "explain", "load_detector"}
        <= set(modeling_filmsarc.__all__)
        <= set(dir(modeling_filmsarc))
    )


def test_a_checkpoint_names_the_transformers_that_it_needs(checkpoint):
    script = """
import importlib.metadata as metadata
from transformers import AutoConfig, AutoProcessor
real, messages = metadata.version, []
metadata.version = lambda name: "5.14.0" if name == "transformers" else real(name)
for kind in (AutoConfig, AutoProcessor):
    try:
        kind.from_pretrained(sys.argv[1], trust_remote_code=True)
    except ImportError as error:
        messages.append(str(error))
print(json.dumps(messages))
"""
    assert ["pip install 'transformers>=5.15'" in one for one in without_package(script, checkpoint)] == [True, True]


@pytest.mark.parametrize("release", ["0_2", "0_3"])
def test_an_export_of_an_earlier_release_gives_its_scores(cli, release):
    folder = FIXTURES / f"export_{release}"
    stored = read_rows(folder / "scored.csv")
    rows = cli("predict", folder / "onnx", folder / "posts.csv").rows
    assert probabilities(rows) == pytest.approx(probabilities(stored), abs=1e-4)
    assert [row["prediction"] for row in rows] == [row["prediction"] for row in stored]


def test_an_export_that_gives_only_logits_refuses_to_explain():
    detect = load_detector(FIXTURES / "export_0_2/onnx")
    assert detect({"text": "a day", "image": FIXTURES / "format_1/wide.png", "writing": ""})["attributes"]
    with pytest.raises(CheckpointError):
        detect.explain("a day")


def test_the_sentences_of_an_earlier_scored_table_become_codes():
    table = ScoredTable(str(FIXTURES / "labelled_0_3/scored.csv"), ScoredTableOptions())
    assert table.left_out == {Code.DELETED: 1, Code.EMPTY: 1, Code.OTHER_LANGUAGE: 1}
    assert [table.codes[row] for row in table.failed] == [[Code.MISSING_IMAGE]]
    assert len(table.rows) == 81 and not any(table.codes[row] for row in table.rows)
