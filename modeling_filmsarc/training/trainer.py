"""The Trainer: batches of raw posts, the paper's optimizer groups, and what is fitted before and after the steps."""

import logging
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from tqdm.auto import tqdm
from transformers import EvalPrediction, Trainer, TrainingArguments
from transformers.trainer_utils import TrainOutput

from ..encoding import map_in_threads
from ..errors import ArgumentError, InputError
from ..evaluation.metrics import binarize
from ..evaluation.sarcasm_metrics import SarcasmMetrics
from ..images import unwrap
from ..inference.hardware import release_freed_memory
from ..modeling_filmsarc import FilmSarcModel
from ..post import has_image, is_missing, parse_attributes
from ..processing_filmsarc import DEFAULT_IMAGE_DROPOUT, FilmSarcProcessor
from ..tagger import TaggerHead
from . import fitting
from .arguments import RECIPE_FIELDS, FilmSarcTrainingArguments, dependent_defaults
from .batches import AugmentedPosts, EpochSampler, PostCollator, Row, Rows, to_rows
from .features import FeatureCache, cached_ocr
from .lora import TEXT_ENCODERS, find_used_tokens, layers_above, lora_adapters, used_embeddings_only

logger = logging.getLogger(__name__)

RELEASE_STEPS = 40  # how often freed memory goes back to the system
WARM_START_POSTS = 1024
_LOADER_SETTINGS = ("num_workers", "pin_memory", "persistent_workers", "multiprocessing_context", "prefetch_factor")


class FilmSarcTrainer(Trainer):
    """Trains a `FilmSarcModel` on datasets or lists of raw posts, whose labels run from 0 to 1.

    Args:
        model: A `FilmSarcModel`, or one that peft has wrapped.
        args: `FilmSarcTrainingArguments` or plain `TrainingArguments`. By default, `FilmSarcTrainer.arguments()`.
        processing_class: The model's processor.
        kwargs: The other arguments of `Trainer`, and any setting of the recipe, such as `freeze_vision=True`.

    Example:
        >>> from modeling_filmsarc import FilmSarcModel, FilmSarcProcessor, FilmSarcTrainer, load_posts
        >>> posts = load_posts("demo", max_train_samples=16, max_eval_samples=16)
        >>> trainer = FilmSarcTrainer(
        ...     FilmSarcModel.from_pretrained("runs/demo"),
        ...     FilmSarcTrainer.arguments("runs/tuned", num_train_epochs=1, report_to="none"),
        ...     processing_class=FilmSarcProcessor.from_pretrained("runs/demo"),
        ...     train_dataset=posts["train"],
        ...     eval_dataset=posts["validation"],
        ... )
        >>> trainer.predict(posts["test"]).metrics["test_auc"] > 0.9
        True
    """

    args: FilmSarcTrainingArguments
    model: FilmSarcModel
    processing_class: FilmSarcProcessor

    def __init__(
        self,
        model: nn.Module | None = None,
        args: TrainingArguments | None = None,
        *,
        processing_class: FilmSarcProcessor,
        **kwargs: Any,
    ) -> None:
        args = args or self.arguments(eval_strategy="no" if kwargs.get("eval_dataset") is None else "epoch")
        recipe = {name: kwargs.pop(name) for name in RECIPE_FIELDS & kwargs.keys()}
        if recipe or not isinstance(args, FilmSarcTrainingArguments):
            args = FilmSarcTrainingArguments.from_arguments(args, **recipe)
        args.use_one_gpu()
        kwargs.setdefault("data_collator", PostCollator(processing_class))
        kwargs.setdefault("compute_metrics", compute_eval_metrics)
        super().__init__(model, args, processing_class=processing_class, **kwargs)

        config = self.model.config
        if args.as_writing and not (config.picture_as_words and config.reads_writing):
            raise ArgumentError("`as_writing` is for a model with `picture_as_words` and `reads_writing`.")
        if self.is_peft_model:
            if args.lora_rank or args.tune_vision_layers:
                raise ArgumentError("With a model from peft, leave out `lora_rank` and `tune_vision_layers`.")
            self.label_names = ["labels"]
        if config.reads_images:
            self._freeze_vision(0 if args.freeze_vision or config.reads_only_words else args.tune_vision_layers)
        self.adapters: dict[str, Tensor] = {}  # the LoRA factors of the last training
        self.class_weights: Tensor | None = None
        self._owns_optimizer = False

    @staticmethod
    def arguments(output_dir: str = "runs/filmsarc", **overrides: Any) -> FilmSarcTrainingArguments:
        """Return arguments that also keep the best epoch, and use this machine's fastest precision."""
        return FilmSarcTrainingArguments(output_dir, **dependent_defaults(overrides) | overrides)

    @property
    def is_peft_model(self) -> bool:
        """Whether peft wraps the model. If so, only its adapter is saved and may change."""
        return hasattr(self.model, "get_base_model")

    @property
    def data_seed(self) -> int:
        return self.args.seed if self.args.data_seed is None else self.args.data_seed

    def train(self, *args: Any, **kwargs: Any) -> TrainOutput:
        """Train, and then fit the tagger and, on `eval_dataset`, the temperature and the threshold."""
        if self.train_dataset is None:
            raise ArgumentError("Training needs a `train_dataset`.")
        train_rows = to_rows(self.train_dataset)
        eval_sets: Any = self.eval_dataset if isinstance(self.eval_dataset, dict) else {"": self.eval_dataset}
        eval_rows = [to_rows(posts) for posts in eval_sets.values() if posts is not None]
        all_rows = [row for rows in (train_rows, *eval_rows) for row in rows]
        self._adapt_to_data(train_rows, all_rows)

        config = self.model.config
        tagger_rows = self._tagger_rows(train_rows)
        needs_tags = any(has_image(row) and not parse_attributes(row.get("attributes")) for row in all_rows)
        if tagger_rows and needs_tags:
            self._fit_tagger(tagger_rows)
        elif tagger_rows and config.has_film:  # or the checkpoints would tag with words that training never used
            self.model.set_tagger(None, self.processing_class)
        if config.has_agreement and not (self.model.agreement.batches or self.is_peft_model):
            self._warm_start(train_rows)

        with self._trainable_weights(train_rows):
            result = super().train(*args, **kwargs)

        if isinstance(self.model_wrapped, DistributedDataParallel):
            # Only a machine that has the best epoch on its own disk has loaded it.
            for weight in self.model.state_dict().values():
                torch.distributed.broadcast(weight, src=0)
        if tagger_rows and (config.has_film or not needs_tags):  # below FiLM, the vision model may have changed
            self._fit_tagger(tagger_rows)
        if self.args.calibrate and eval_rows:
            self._calibrate(eval_rows[0])
        return result

    def allow_missing_images(self) -> None:
        if self.model.config.needs_image:
            logger.info("Some posts have no image, so `picture_dropout` is %s.", DEFAULT_IMAGE_DROPOUT)
            self.model.config.picture_dropout = DEFAULT_IMAGE_DROPOUT
            self.processing_class.optional_picture = True

    @torch.no_grad()
    def embed(self, posts: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return each post's fusion vector and its logit."""
        batches = []
        for inputs in self._progress(self.get_test_dataloader(posts), "Embedding"):
            with self.accelerator.autocast():
                output = self.model.eval()(**inputs, output_hidden_states=True)
            batches.append(self.accelerator.gather_for_metrics((output.fusion, output.logits[:, 1])))
        fusion, logits = (torch.cat(parts).double().cpu().numpy() for parts in zip(*batches, strict=True))
        return fusion, logits

    def tagger_precision(self, posts: Rows) -> float:
        """Return the fraction of the tagger's words that are among these posts' own attributes."""
        rows = _described_images(to_rows(posts))
        given = [{word.lower() for word in row["attributes"]} for row in rows]
        return float(np.mean([word in own for tags, own in zip(self._tag(rows), given, strict=True) for word in tags]))

    def get_train_dataloader(self) -> DataLoader[Any]:
        rows, strategy = self._describe_images(self.train_dataset), self.args.train_sampling_strategy
        dataset = AugmentedPosts(rows, self.model.config, self.args, self.data_seed)
        count_tokens = partial(dataset.lengths, self.processing_class, self.args.dataloader_num_workers)
        lengths = None if strategy in ("random", "sequential") else count_tokens
        # After a resume or `auto_find_batch_size`, only this private value has the size that is in use.
        batch_size = self._train_batch_size
        sampler = EpochSampler(len(rows), self.data_seed, batch_size, lengths, shuffle=strategy != "sequential")
        options = {"batch_size": batch_size, "sampler": sampler, "drop_last": self.args.dataloader_drop_last}
        return self._make_loader(rows, dataset=dataset, **options)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> DataLoader[Any]:
        own: Any = self.eval_dataset
        if isinstance(eval_dataset, str):
            return self.get_test_dataloader(own[eval_dataset])
        if eval_dataset is None and own is None:
            raise ArgumentError("Evaluating needs an `eval_dataset`.")
        return self.get_test_dataloader(own if eval_dataset is None else eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> DataLoader[Any]:
        """Load every row, in the dataset's order."""
        return self._make_loader(self._describe_images(test_dataset))

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        if self.optimizer is None:
            unwrapped = self.accelerator.unwrap_model(self.model if model is None else model, keep_torch_compile=False)
            groups = parameter_groups(unwrapped.get_base_model() if self.is_peft_model else unwrapped, self.args)
            chosen = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(self.args, self.model)
            optimizer_class, options = chosen
            self.optimizer = optimizer_class(groups, **options)
        return self.optimizer

    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        if self.args.use_cpu and self.state.global_step % RELEASE_STEPS == 0:
            release_freed_memory()
        return super().training_step(*args, **kwargs)

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        biases, smoothing = inputs.pop("biases", None), self.args.label_smoothing_factor
        is_weighted = self.class_weights is not None and model.training
        if self.compute_loss_func or not (is_weighted or smoothing or biases is not None):
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        outputs, labels = model(**inputs), inputs["labels"].float()
        logits = outputs.logits[:, 1] if biases is None else outputs.logits[:, 1] + biases
        weights = self.class_weights.to(labels.device)[(labels > 0.5).long()] if is_weighted else None  # type: ignore[union-attr]
        loss = nn.functional.binary_cross_entropy_with_logits(logits, labels * (1 - smoothing) + smoothing / 2, weights)
        return (loss, outputs) if return_outputs else loss

    def _adapt_to_data(self, train_rows: list[Row], all_rows: list[Row]) -> None:
        config = self.model.config
        if not self.is_peft_model:
            config.cautions = []  # those were about earlier weights
        if self.args.class_weight == "balanced":
            self.class_weights = torch.tensor(balanced_weights([row["label"] for row in train_rows])).float()
        if config.has_film and not all(map(has_image, all_rows)):
            self.allow_missing_images()
            self.accelerator.ddp_handler.find_unused_parameters = True  # a process may get a batch without an image
        has_contexts = self.args.context_dropout < 1 and any(row.get("context") for row in train_rows)
        if has_contexts and not config.reads_context:
            if self.is_peft_model or not (hasattr(self.model, "text_encoder") and self.args.learning_rate):
                logger.warning("Some posts have a context, which this model does not read.")
            else:  # reading contexts takes no new weights
                logger.info("Some posts have a context, so the model learns to read them.")
                config.reads_context = self.processing_class.reads_context = True

    def _freeze_vision(self, trainable_layers: int | None) -> None:
        """Leave only the vision model's last layers to learn. If there are none, its features are cached."""
        if trainable_layers is None:
            return
        config, encoder = self.model.config, self.model.vision_encoder.requires_grad_(False)
        for layer in config.vision.layers(encoder, config.film_stage)[::-1][:trainable_layers]:
            layer.requires_grad_(True)
        if not trainable_layers and isinstance(self.data_collator, PostCollator):
            self.data_collator.cache = FeatureCache(self.model, self.processing_class, self.accelerator.mixed_precision)

    @contextmanager
    def _trainable_weights(self, train_rows: list[Row]) -> Iterator[None]:
        """Inside, the optimizer gets only the text encoders' adapters, or only the used rows of their embeddings."""
        if self._owns_optimizer:  # from an earlier call, for weights that have since been merged
            self.optimizer, self.lr_scheduler, self.model_wrapped = None, None, self.model
        is_sharded = self.is_fsdp_enabled or self.is_deepspeed_enabled
        has_own_parts = (
            self.optimizer is None and self.model_init is None and isinstance(self.data_collator, PostCollator)
        )
        self._owns_optimizer = has_own_parts and not is_sharded
        # After `predict`, Accelerate would take the model as prepared, and silently leave it without DDP.
        if (
            self.model_wrapped is self.model
            and not is_sharded
            and vars(self.model).pop("_is_accelerate_prepared", False)
        ):
            self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)

        encoders = {name: getattr(self.model, name) for name in TEXT_ENCODERS if hasattr(self.model, name)}
        if self.args.lora_rank and not (self._owns_optimizer and encoders):
            raise ArgumentError("`lora_rank` needs a text encoder, and this trainer's own optimizer and collator.")
        with ExitStack() as stack:
            for name, encoder in encoders.items():
                if self.args.lora_rank:
                    factors = stack.enter_context(lora_adapters(encoder, self.args.lora_rank, self.args.lora_layers))
                    self.adapters |= {f"{name}.{key}": factor for key, factor in factors.items()}
                elif self._owns_optimizer and not self.args.learning_rate:
                    stack.callback(encoder.requires_grad_, not self.is_peft_model)
                    encoder.requires_grad_(False)
            if self._owns_optimizer and self.args.learning_rate and not self.args.lora_rank:
                tables = find_used_tokens(self.model, self.processing_class, self._describe_images(train_rows))
                for table, ids in tables.items():
                    stack.enter_context(used_embeddings_only(table, ids))
            yield

    def _make_loader(self, rows: list[Row], **options: Any) -> DataLoader[Any]:
        release_freed_memory()  # another kind of pass needs blocks of other sizes
        if cache := getattr(self.data_collator, "cache", None):
            workers = self.args.dataloader_num_workers
            cache.fill(rows, self.model, self.processing_class, self.accelerator, workers, self._hides_progress)
        defaults: dict[str, Any] = {"dataset": rows, "collate_fn": self.data_collator}
        defaults["batch_size"] = self.args.eval_batch_size
        for name in (*_LOADER_SETTINGS, "in_order"):
            if hasattr(self.args, f"dataloader_{name}"):
                defaults[name] = getattr(self.args, f"dataloader_{name}")
        return self.accelerator.prepare(DataLoader(**defaults | options))

    def _describe_images(self, posts: Any) -> list[Row]:
        """Fill in the OCR text and the tagger's words once, so that no epoch has to compute them."""
        config, rows = self.model.config, to_rows(posts)
        unread = [row for row in rows if config.reads_writing and has_image(row) and is_missing(row.get("writing"))]
        run_ocr = partial(cached_ocr, processor=self.processing_class)
        texts = map_in_threads(run_ocr, [row["image"] for row in unread], torch.get_num_threads())
        for row, text in zip(unread, self._progress(texts, "Running OCR", len(unread)), strict=True):
            row["writing"] = text
        if not config.picture_as_words:
            return rows
        for row in rows:
            row["attributes"] = parse_attributes(row.get("attributes"))
        untagged = [row for row in rows if has_image(row) and not row["attributes"]]
        for row, words in zip(untagged, self._tag(untagged) if untagged else [], strict=True):
            row["attributes"] = words
        return rows if config.has_film else [row | {"image": None} for row in rows]

    def _tag(self, rows: list[Row]) -> list[list[str]]:
        if self.model.tagger is None:
            raise InputError("Some posts have no attributes, and this vision model has no tagger of its own.")
        (pooled,) = self._image_embeddings(rows, ["pooled"])
        tags = self.model.tagger(pooled.to(self.model.device)).tolist()
        return [[self.model.config.tagger_words[index] for index in indices] for indices in tags]

    @torch.no_grad()
    def _image_embeddings(self, rows: list[Row], names: Sequence[str]) -> list[Tensor]:
        """Return the "pooled" features of the posts' images and, if named, the "caption" features of their texts."""
        batches = []
        for inputs in self._progress(self._make_loader([row | {"writing": ""} for row in rows]), "Embedding images"):
            with self.accelerator.autocast():
                features = inputs.get("frozen") or self.model.get_image_features(inputs["pixel_values"])
                if "caption" in names and "caption" not in features:
                    length = self.model.config.agreement_config.max_position_embeddings
                    features["caption"] = self.model.get_text_features(inputs["agreement_ids"][:, :length])
            batches.append([self.accelerator.gather_for_metrics(features[name]).cpu() for name in names])
        return [torch.cat(parts) for parts in zip(*batches, strict=True)]

    def _tagger_rows(self, train_rows: list[Row]) -> list[Row]:
        """Return the images to fit the tagger to, or none if it stays as it is."""
        config = self.model.config
        if self.is_peft_model or not config.can_tag or (config.tagger_words and not self.args.fit_tagger):
            return []
        rows = _described_images(train_rows)
        if self.args.tagger_pictures and self.args.tagger_pictures < len(rows):
            return random.Random(self.data_seed).sample(rows, self.args.tagger_pictures)
        return rows

    def _fit_tagger(self, rows: list[Row]) -> None:
        model, config = self.model, self.model.config
        (features,) = self._image_embeddings(rows, ["pooled"])
        head = fitting.fit_tagger_head(features, [row["attributes"] for row in rows])
        # Where words are all that the model gets of an image, the first tagger's words stay among them.
        if config.picture_as_words and config.vision.has_text_tower and model.tagger is not None:
            nouns = TaggerHead(config.tagger_words, model.tagger.weight.cpu(), model.tagger.bias.cpu())
            head = fitting.merge_tagger_heads(head, nouns, features)
        model.set_tagger(head, self.processing_class)

    def _warm_start(self, train_rows: list[Row]) -> None:
        rows = list(filter(has_image, train_rows))
        if rows:
            rows = random.Random(self.data_seed).sample(rows, min(len(rows), WARM_START_POSTS))
            labels = torch.tensor(binarize([row["label"] for row in rows]))
            tensors = *self._image_embeddings(rows, ["pooled", "caption"]), labels
            fitting.warm_start(self.model, *(tensor.to(self.model.device) for tensor in tensors))

    def _calibrate(self, rows: Any) -> None:
        output: Any = self.predict(rows)
        data = get_logits(output.predictions), output.label_ids.astype(float), self.args.expected_share
        if self.is_peft_model:
            fitting.calibrate_peft_classifier(self.model, *data)
        else:
            fitting.calibrate(self.model.config, *data)

    @property
    def _hides_progress(self) -> bool | None:
        """tqdm's `disable`. None shows a bar only on a terminal."""
        return True if self.args.disable_tqdm or not self.args.should_log else None

    def _progress(self, items: Any, title: str, total: int | None = None) -> Any:
        return tqdm(items, title, total, leave=False, delay=1, disable=self._hides_progress)


def get_logits(predictions: Any) -> np.ndarray:
    """Return z from the Trainer's predictions."""
    logits = predictions[:, 1].astype(np.float64)
    if not np.isfinite(logits).all():
        raise InputError("Training has diverged: the model's scores are not numbers. Lower the learning rates.")
    return logits


def compute_eval_metrics(evaluation: EvalPrediction) -> dict[str, float]:
    probabilities = expit(get_logits(evaluation.predictions))
    return SarcasmMetrics().compute(predictions=probabilities, references=binarize(evaluation.label_ids))


def balanced_weights(labels: Any) -> np.ndarray:
    """Return the weights that give each of the two labels the same total."""
    counts = np.bincount(binarize(labels), minlength=2)
    return counts.sum() / (2 * counts.clip(min=1))


def parameter_groups(model: nn.Module, args: FilmSarcTrainingArguments) -> list[dict[str, Any]]:
    """Return the optimizer's groups. Any part that is not named here, such as a subclass's, learns as the head does."""
    text = args.learning_rate, args.weight_decay
    film = args.film_learning_rate, args.film_weight_decay
    vision = args.vision_learning_rate, args.weight_decay
    settings = {"text": text, "vision": vision, "film": film, "head": (args.head_learning_rate, args.weight_decay)}
    group_of_part = dict.fromkeys(TEXT_ENCODERS, "text") | dict.fromkeys(("film_generator", "filmed_network"), "film")
    group_of_part["vision_encoder"] = "vision"

    members: dict[str, dict[float, list[nn.Parameter]]] = {group: defaultdict(list) for group in settings}
    for name, parameter in model.named_parameters():
        part = name.partition(".")[0]
        group = group_of_part.get(part, "head")
        decay = args.layer_decay ** layers_above(name, getattr(model, part)) if group == "text" else 1
        if parameter.requires_grad:
            members[group][decay].append(parameter)
    return [
        {"params": members[group][decay], "lr": rate * decay, "weight_decay": weight_decay}
        for group, (rate, weight_decay) in settings.items()
        for decay in sorted(members[group], reverse=True)
    ]


def _described_images(rows: list[Row]) -> list[Row]:
    """Return a row for each distinct image that has attributes."""
    by_image = {}
    for row in filter(has_image, rows):
        if words := parse_attributes(row.get("attributes")):
            source = unwrap(row["image"])
            by_image[source if isinstance(source, str | bytes) else id(source)] = row | {
                "text": "",
                "attributes": words,
            }
    return list(by_image.values())
