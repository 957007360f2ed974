"""The model card."""

from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData

from ..configuration_filmsarc import TASK
from ..data.mmsd_sources import PHOTO_DATASET
from ..markdown import literal, table
from ..training.metrics import NAMES
from . import handler
from .record import Record

_BENCHMARKS = {"mmsd": ("MMSD", "mmsd-v1"), "mmsd2": ("MMSD2.0", "mmsd-v2")}


def model_card(
    repo_id: str, revision: str | None, licence: str | None, model: Any, processor: Any, record: Record,
    examples: list[dict[str, Any]], answers: list[list[dict[str, Any]]],
) -> ModelCard:  # fmt: skip
    """`answers` holds the pipeline's two labels for each example."""
    data = _metadata(repo_id, licence, record, processor)
    data["widget"] = [
        {
            "example_title": f"Example {number}",
            "text": " ".join(post["text"].split()),
            "output": [{"label": one["label"], "score": round(one["score"], 4)} for one in answer],
        }
        for number, (post, answer) in enumerate(zip(examples, answers, strict=True), 1)
    ]
    sections = [
        f"# {repo_id.split('/')[-1]}",
        *(f"> **{notice}**" for notice in record.notices(processor)),
        "Tells whether a post, a text with a picture, is sarcastic. It was trained with filmsarc, which implements "
        '[Gupta et al., "FiLMing Multimodal Sarcasm Detection with Attention"](https://arxiv.org/abs/2110.00416).',
        _usage(repo_id, revision, model.config, examples[0]),
        _examples(examples, answers),
        _results(record, processor),
        _training(model, processor, record),
        _limitations(model.config, processor, record),
    ]
    return ModelCard(f"---\n{data.to_yaml()}\n---\n\n" + "\n\n".join(sections) + "\n")


def _metadata(repo_id: str, licence: str | None, record: Record, processor: Any) -> ModelCardData:
    is_demo = record.dataset == "demo"
    hub_dataset = PHOTO_DATASET if record.dataset in _BENCHMARKS else None if is_demo else record.dataset
    results = [
        EvalResult(
            task_type="text-classification",
            task_name="Multimodal sarcasm detection",
            dataset_type=hub_dataset or ("synthetic" if is_demo else "private"),
            dataset_name=_test_set(record, processor),
            dataset_config=_BENCHMARKS[record.dataset][1] if record.dataset in _BENCHMARKS else None,
            dataset_split="test",
            metric_type=name,
            metric_value=record.results[f"test_{name}"],
        )
        for name in NAMES
        if record.results
    ]
    return ModelCardData(
        library_name="transformers",
        pipeline_tag="text-classification",  # the Hub has no tag for classifying a text with a picture
        tags=["filmsarc", TASK, "multimodal", *["synthetic"] * is_demo],
        license=licence or ("apache-2.0" if is_demo else "unknown"),
        base_model=record.base_models or None,
        # With two base models, the Hub would take this one for a merge.
        base_model_relation="finetune" if record.base_models else None,
        datasets=[hub_dataset] if hub_dataset else None,
        model_name=repo_id.split("/")[-1],
        eval_results=results or None,
    )


def _test_set(record: Record, processor: Any) -> str:
    names = {"demo": "the filmsarc demo (synthetic)", None: "the author's own posts"}
    name = (
        _BENCHMARKS[record.dataset][0] if record.dataset in _BENCHMARKS else names.get(record.dataset, record.dataset)
    )
    leak = ", with the whitespace leak open" if processor.text_cleaning == "leaky" else ""
    return f"{record.results['test_rows']:,} test posts of {name}{leak}"


def _usage(repo_id: str, revision: str | None, config: Any, example: dict[str, Any]) -> str:
    at = f", revision={revision!r}" if revision else ""
    values = {key: repr(value) for key, value in example.items()}
    if "image" in example:
        values["image"] = f"hf_hub_download({repo_id!r}, {example['image']!r}{at})"
    post = "".join(f"    {key!r}: {value},\n" for key, value in values.items())
    imports = "from huggingface_hub import hf_hub_download\n" if "image" in example else ""
    notes = ["`image` is a path, a URL, bytes or a PIL image."] if config.uses("film") else ["It reads no pixels."]
    if config.uses("film") and not config.needs_picture:
        notes.append("A post may also come without one.")
    if config.needs_attributes:
        notes.append("Every post needs `attributes`, words that say what its picture shows.")
    elif config.uses("coattention"):
        notes.append("The model names what the picture shows by itself; give `attributes` to use your own words.")
    return f"""## Usage

Install what `requirements.txt` lists. The model's code is in this repo.

```python
{imports}from transformers import pipeline

detect = pipeline({TASK!r}, model={repo_id!r}{at}, trust_remote_code=True)
post = {{
{post}}}
print(detect(post))
```

{" ".join(notes)} `score` belongs to the label returned, and `top_k=None` gives both labels.

On an Inference Endpoint, send `{{"inputs": {{"text": ..., "image": BASE64}}}}`, or a list of up to
{handler.MAX_POSTS} such posts. `handler.py` states the limits on size."""


def _examples(examples: list[dict[str, Any]], answers: list[list[dict[str, Any]]]) -> str:
    rows = [
        [
            f'<img src="{post["image"]}" width="96">' if "image" in post else "",
            literal(post["text"]),
            literal(", ".join(best["attributes"])),
            f"`{best['label']}` ({best['score']:.2f})",
        ]
        for post, (best, _) in zip(examples, answers, strict=True)
    ]
    intro = "The widget shows only their texts. Drawn scenes are synthetic, and show the format, not the model's skill."
    shown = table(["Picture", "Text", "Attributes", "Answer"], rows)
    return f"## Examples\n\nThese answers were computed by this model. {intro}\n\n{shown}"


def _results(record: Record, processor: Any) -> str:
    if not record.results:
        return "## Results\n\nNo test results were recorded with this checkpoint."
    prefixes = {"test": "The posts as given", "test_tagged": "With the built-in tagger's attributes"}
    names = [name for name in (*NAMES, "ece") if f"test_{name}" in record.results]
    rows = [
        [title, *(f"{record.results[f'{prefix}_{name}']:.4f}" for name in names)]
        for prefix, title in prefixes.items()
        if f"{prefix}_f1" in record.results
    ]
    return (
        f"## Results\n\nOn {_test_set(record, processor)}, at a threshold of 0.5. F1 is the sarcastic class's. Always "
        f"answering the majority class has an accuracy of {record.results['test_majority_accuracy']:.4f}.\n\n"
        + table(["Input", *names], rows)
    )


def _training(model: Any, processor: Any, record: Record) -> str:
    values = {
        "parameters": f"{model.num_parameters():,}",
        "base models": ", ".join(record.base_models) or None,
        "without": ", ".join(model.config.without) or None,
        "text_layers": model.config.text_config.num_hidden_layers if model.config.has_text_encoder else None,
        "attribute_layers": getattr(model.config.attribute_config, "num_hidden_layers", None),
        "text_cleaning": processor.text_cleaning,
        "training posts": record.results.get("train_rows"),
        **record.settings,
        "epochs run": record.results.get("epochs"),
        "temperature": model.config.temperature,
        "threshold": round(model.config.threshold, 4),
    }
    rows = [[name, f"`{value}`"] for name, value in values.items() if value is not None]
    return f"## Training\n\n{table(['Setting', 'Value'], rows)}"


def _limitations(config: Any, processor: Any, record: Record) -> str:
    points = [
        "Sarcasm rests on context that one post seldom holds. Do not use this model to judge or moderate people.",
        "Expect lower scores on other topics, languages and years than those of its training posts.",
        f"A text is cut after {processor.max_tokens} tokens.",
    ]
    if config.uses("film"):
        part = "a picture" if processor.whole_picture else "the middle of a picture"
        points.append(f"It sees {part} at a low resolution, and misses most writing in it.")
    if config.temperature == 1:
        points.append("Its probabilities have not been calibrated.")
    else:
        points.append("Its probabilities were calibrated on its validation posts, and hold only for posts like those.")
    if record.dataset in _BENCHMARKS:
        points.append(
            "The benchmark's two classes come from different dates, so topics partly give its labels away. Its tweets "
            "and photos belong to their authors, and have no stated licence."
        )
    return "## Limitations\n\n" + "\n".join(f"- {point}" for point in points)
