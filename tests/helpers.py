"""Small models, tables and processes for the tests."""

import csv
import io
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import httpx
import pandas as pd
import torch
from forks import output_of, started
from PIL import Image, ImageDraw
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import SiglipConfig, SiglipModel, TokenizersBackend

from modeling_filmsarc import FilmSarcTrainingArguments
from modeling_filmsarc.data.demo import demo_posts
from modeling_filmsarc.training.build import build_model
from modeling_filmsarc.training.settings import ModelArguments, make_settings, parse_flags

ROOT = Path(__file__).parents[1]
FILMSARC = Path(sys.executable).with_name("filmsarc")
ABLATIONS = [[], ["film"], ["coattention"], ["cls"], ["film", "coattention"], ["film", "cls"], ["coattention", "cls"]]
QUICK = ("--preset", "tiny", "--num_train_epochs", "1", "--per_device_train_batch_size", "8")
FILM_SIZES = ("--film_channels", "16", "--film_head_channels", "16", "--film_output_size", "16")
SHORT = ("--max_eval_samples", 100, "--eval_strategy", "no", "--save_strategy", "no")
SHORT += ("--learning_rate", 2e-3, "--head_learning_rate", 3e-3)


@dataclass
class Result:
    status: int
    out: str
    err: str
    error: Exception | None = None

    @property
    def rows(self):
        return pd.read_csv(io.StringIO(self.out), dtype=str, keep_default_na=False).to_dict("records")

    def refused(self, error_class, *names):
        """Whether the command stopped with this error, in a message that names these files, flags or numbers."""
        assert self.status == 2 and isinstance(self.error, error_class), self
        for name in names:
            assert name in self.err, self.err
        return True


@cache
def posts(count=40):
    return [post for post in demo_posts() if post.split == "test"][:count]


def as_dicts(count):
    return [{"text": p.text, "image": p.image, "attributes": p.attributes, "label": p.label} for p in posts()[:count]]


def encode(processor, rows, **options):
    return processor(*([row.get(key) for row in rows] for key in ("text", "image", "attributes")), **options)


def tiny_model(given_attributes=True, **flags):
    """An untrained model in eval mode, and its processor."""
    torch.manual_seed(0)
    sizes = {"word_size": 6, "gru_size": 10, "film_channels": 8, "film_head_channels": 8, "film_output_size": 12}
    backbones = {"text_model": "tiny", "vision_model": "tiny", "word_vectors": "none", "image_size": 56}
    rows = posts() if given_attributes else [replace(post, attributes=[]) for post in posts()]
    model, processor = build_model(ModelArguments(**{**sizes, **backbones, **flags}), rows)
    return model.eval(), processor


@cache
def tiny_siglip(width=32, patch=8):
    """The folder of a small random SigLIP that knows the demo's words."""
    folder = tempfile.mkdtemp(prefix="siglip-", dir=os.environ["HF_HOME"])
    known = sorted({word for post in posts() for word in post.text.lower().split()} | {"sun", "storm", "dog"})
    vocabulary = {word: index for index, word in enumerate(["<pad>", "</s>", "<unk>", *known])}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    backend.normalizer, backend.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    backend.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    TokenizersBackend(tokenizer_object=backend, pad_token="</s>", unk_token="<unk>").save_pretrained(folder)
    tower = {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = {"vocab_size": len(vocabulary), "max_position_embeddings": 12, "bos_token_id": None, "eos_token_id": 1}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        config = SiglipConfig(text_config=tower | text, vision_config=tower | {"image_size": 56, "patch_size": patch})
        SiglipModel(config).save_pretrained(folder)
    return folder


def siglip_model(**flags):
    """The same with the `siglip` preset's parts."""
    parts = {"shared_encoder": True, "scaled_coattention": True}
    parts |= {"film_generator": "transformer", "picture_dropout": 0.1}
    return tiny_model(**{"vision_model": tiny_siglip(), **parts, **flags})


def siglip_flags():
    return (
        "--preset",
        "siglip",
        "--text_model",
        "tiny",
        "--vision_model",
        tiny_siglip(),
        *FILM_SIZES,
        "--bf16",
        "false",
    )


def words_model(**flags):
    """The same with the `starter` preset's parts."""
    parts = {"picture_as_words": True, "reads_writing": True, "pooling": "mean", "text_cleaning": "social"}
    return siglip_model(**parts | {"without": ["film"]} | flags)


def words_flags():
    return ("--preset", "starter", "--text_model", "tiny", "--vision_model", tiny_siglip(), "--bf16", "false")


def meme(text="WHEN THE WIFI WORKS", size=(480, 240)):
    image = Image.new("RGB", size, "skyblue")
    ImageDraw.Draw(image).text((12, size[1] // 2), text, "black", anchor="lm", font_size=36)
    return saved(image)


def parse_settings(flags):
    return make_settings(parse_flags([str(flag) for flag in flags]))


def write_table(path, count, columns=("id", "text", "image", "attributes", "label")):
    (path.parent / "images").mkdir(parents=True, exist_ok=True)
    rows = []
    for index, post in enumerate(posts(count)):
        (path.parent / f"images/{index}.png").write_bytes(post.image)
        row = {"id": str(862902619928506372 + index), "text": post.text, "image": f"images/{index}.png"}
        row |= {"attributes": " ".join(post.attributes), "label": str(post.label)}
        rows.append({name: row[name] for name in columns})
    return write_rows(path, rows)


def read_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows, encoding="utf-8", **dialect):
    with open(path, "w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def plain_image(colour="red", size=(40, 30), kind="PNG"):
    return saved(Image.new("RGB", size, colour), kind)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def listening(port, *command, **options):
    """A server's process, once it answers on this port."""
    with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    httpx.get(f"http://127.0.0.1:{port}", timeout=60)
                    break
                time.sleep(0.1)
            assert process.poll() is None
            yield process
        finally:
            process.kill()


def run(*command, env=None, **options):
    process = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=600, env=env, **options)
    assert process.returncode == 0, process.stderr[-4000:]
    return process.stdout


def kill_when(is_far_enough, *command):
    """Run one of filmsarc's commands in a process of its own, and kill it on the way."""
    with started("import sys; from modeling_filmsarc import commands; commands.main(sys.argv[1:])", *command) as (
        process,
        folder,
    ):
        while not is_far_enough():
            assert process.is_alive(), (folder / "err").read_text("utf-8")[-4000:]
            time.sleep(0.002)


def without_package(script, *arguments):
    """Run a script where filmsarc cannot be imported and the cache is empty. Returns the JSON that it prints last."""
    output = output_of(f"import json, sys\nsys.modules['modeling_filmsarc'] = None\n{script}", *arguments)
    return json.loads(output.splitlines()[-1])


def codes(post):
    """The codes of a post's error and notes."""
    return [one.code for one in filter(None, (post.error, *post.notes))]


def probabilities(answers):
    """Of a detector's answers, or of a scored table's rows."""
    return [float(answer["probability"]) for answer in answers]


def edit_json(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def recipe(**values):
    return FilmSarcTrainingArguments(use_cpu=True, **values)
