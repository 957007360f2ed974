"""The model card, whose text is in card.md. It says nothing about the machine that the model was trained on."""

import re
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData

from ..data.registry import DATASETS, MMSD_HUB_ID
from ..encoding import Preprocessor
from ..evaluation.metrics import METRICS
from ..inference.checkpoint import RESULTS_FILE, SETTINGS_FILE, Checkpoint
from ..tables.writers import escape_markdown, markdown_table
from .handler import MAX_POSTS

# Only these are shown, since any other flag could hold a path or a secret.
_SHOWN_SETTINGS = (
    *("preset", "num_train_epochs", "max_steps", "per_device_train_batch_size", "gradient_accumulation_steps"),
    *("learning_rate", "film_learning_rate", "head_learning_rate", "vision_learning_rate", "warmup_steps"),
    *("lr_scheduler_type", "weight_decay", "film_weight_decay", "class_weight", "augment", "bf16", "fp16", "seed"),
    *("freeze_vision", "tune_vision_layers", "picture_dropout", "max_train_samples", "max_eval_samples"),
    *("layer_decay", "lora_rank", "lora_layers", "as_writing", "add_marks", "expected_share", "context_dropout"),
)


class RunRecord:
    """What a training run recorded about itself. It is empty for a model that was saved from Python."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        settings, results = checkpoint.read_record(SETTINGS_FILE), checkpoint.read_record(RESULTS_FILE)
        datasets = settings.get("public_dataset")
        self.checkpoint = checkpoint
        self.settings = {name: settings[name] for name in _SHOWN_SETTINGS if settings.get(name) is not None}
        self.results = results if "test_f1" in results else {}
        # Each is a name from the registry, a Hub id, or None for a user's own file.
        self.datasets: list[Any] = datasets if isinstance(datasets, list) else [datasets]
        hub_ids = [DATASETS[name].hub_id if name in DATASETS else name for name in self.datasets]
        self.hub_datasets = list(filter(None, hub_ids))
        self.base_models = [name.partition("@")[0] for name in checkpoint.base_models]
        self.is_demo = self.datasets == ["demo"]

    def notices(self, processor: Preprocessor) -> list[str]:
        """Return what anyone must know before they trust a score."""
        notices = []
        if self.is_demo:
            notices.append("This model was trained on the synthetic demo set. It knows nothing about real sarcasm.")
        if processor.text_cleaning == "leaky":
            notices.append(
                "This model was trained with leaky text cleaning. On MMSD that lets it read the label from stray "
                "spaces: its scores are inflated, and it finds almost no sarcasm in text that people type."
            )
        return [*notices, *self.checkpoint.scoring_config.cautions]

    def describe_test_set(self, processor: Preprocessor) -> str:
        names = map(_dataset_title, self.datasets)
        leak = ", with the whitespace leak open" if processor.text_cleaning == "leaky" else ""
        return f"{self.results['test_rows']:,} test posts of {' and '.join(dict.fromkeys(names))}{leak}"


def make_model_card(
    record: RunRecord,
    detector: Any,
    repo: str,
    revision: str | None,
    licence: str | None,
    examples: list[Any],
    answers: list[Any],
) -> ModelCard:
    """Fill the template. For each example, `answers` holds the detector's answer with `top_k=None`."""
    config, processor = detector.config, detector.processor
    metadata = _metadata(record, processor, repo, licence)
    metadata["widget"] = _widget(detector, examples)
    revision_argument = f", revision={revision!r}" if revision else ""
    post = {key: repr(value) for key, value in examples[0].items()}
    if "image" in post:
        post["image"] = f"hf_hub_download({repo!r}, {post['image']}{revision_argument})"
    is_head_correction = record.results.get("epochs") == 0
    recipe = {"fine-tuning": "head correction"} if is_head_correction else record.settings
    training = {
        "parameters": f"{detector.model.num_parameters():,}",
        "base models": ", ".join(record.base_models) or None,
        "without": ", ".join(config.without) or None,
        "text_layers": config.text_config.num_hidden_layers if config.has_text_encoder else None,
        "attribute_layers": getattr(config.attribute_config, "num_hidden_layers", None),
        "text_cleaning": processor.text_cleaning,
        "training posts": record.results.get("train_rows"),
        **recipe,
        "epochs run": record.results.get("epochs") or None,
        "temperature": round(config.temperature, 4),
        "threshold": round(config.threshold, 4),
    }
    return ModelCard.from_template(
        metadata,
        template_str=Path(__file__).with_suffix(".md").read_text(encoding="utf-8"),
        name=metadata.model_name,
        notices=record.notices(processor),
        source=f"{repo!r}{revision_argument}",
        post=post,
        config=config,
        processor=processor,
        max_posts=MAX_POSTS,
        examples=[(example, ranked[0]) for example, ranked in zip(examples, answers, strict=True)],
        escape=escape_markdown,
        shipped_card=_shipped_card(record.checkpoint),
        results=_results_table(record.results),
        test_set=record.describe_test_set(processor) if record.results else "",
        majority=record.results.get("test_majority_accuracy"),
        training=training,
        is_benchmark=MMSD_HUB_ID in record.hub_datasets,
    )


def _dataset_title(name: str | None) -> str:
    if name is None:
        return "the author's own posts"
    return DATASETS[name].title if name in DATASETS else name


def _widget(detector: Any, examples: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the widget's examples. It shows only a text, so each is scored without its image."""
    if detector.config.needs_image or detector.config.needs_attributes:
        return []
    texts = dict.fromkeys(" ".join(post["text"].split()) for post in examples if "context" not in post)
    answers = {text: detector(text, top_k=None) for text in texts}
    return [
        {"text": text, "output": [{"label": answer["label"], "score": round(answer["score"], 4)} for answer in ranked]}
        for text, ranked in answers.items()
        if ranked[0]["label"]
    ]


def _shipped_card(checkpoint: Checkpoint) -> str:
    """Return the sections of a shipped model's own card, without its links into this repository."""
    if not checkpoint.is_shipped:
        return ""
    card = (checkpoint.folder / "README.md").read_text(encoding="utf-8")
    return re.sub(r"\[([^\]]+)\]\((?!https?:)[^)]*\)", r"\1", card[card.find("## ") :])


def _metadata(record: RunRecord, processor: Preprocessor, repo: str, licence: str | None) -> ModelCardData:
    only_dataset = record.datasets[0] if len(record.datasets) == 1 else None
    dataset_type = "synthetic" if record.is_demo else "private"
    results = [
        EvalResult(
            task_type="text-classification",
            task_name="Multimodal sarcasm detection",
            dataset_type=record.hub_datasets[0] if only_dataset and record.hub_datasets else dataset_type,
            dataset_name=record.describe_test_set(processor),
            dataset_config=DATASETS[only_dataset].hub_config if only_dataset in DATASETS else None,
            dataset_split="test",
            metric_type=name,
            metric_value=record.results[f"test_{name}"],
        )
        for name in (METRICS if record.results else ())
    ]
    return ModelCardData(
        library_name="transformers",
        pipeline_tag="text-classification",  # the Hub has no tag for classifying a text with an image
        tags=["filmsarc", "sarcasm-detection", "multimodal", *(["synthetic"] if record.is_demo else [])],
        license=licence or ("apache-2.0" if record.is_demo else "unknown"),
        base_model=record.base_models or None,
        # With two base models, the Hub would take this one for a merge.
        base_model_relation="finetune" if record.base_models else None,
        datasets=record.hub_datasets or None,
        model_name=repo.split("/")[-1],
        eval_results=results or None,
    )


def _results_table(results: dict[str, Any]) -> str:
    titles = {"test": "The posts as given", "test_tagged": "With the built-in tagger's attributes"}
    names = [name for name in (*METRICS, "ece") if f"test_{name}" in results]
    rows = [
        [title, *(f"{results[f'{prefix}_{name}']:.4f}" for name in names)]
        for prefix, title in titles.items()
        if f"{prefix}_f1" in results
    ]
    return markdown_table(["Input", *names], rows) if rows else ""
