"""The Trainer: the paper's optimizer groups, batches of raw posts, and what is fitted after training."""

import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from tqdm.auto import tqdm
from transformers import Trainer, TrainingArguments

from ..attributes import attribute_words
from ..errors import InputError
from ..processing_filmsarc import FilmSarcProcessor
from ..vision import grid_layers
from .batches import Collator, EpochSampler, TrainingPosts, column, undecoded
from .calibration import best_threshold, fit_temperature, sigmoid
from .features import FeatureCache
from .hardware import release_freed_memory
from .metrics import finite_logits, measure_logits
from .rates import parameter_groups
from .recipe import Recipe, training_defaults
from .tagger_fit import fit_head, precision
from .used_rows import used_rows_only, used_tokens
from .warm_start import MAX_POSTS, start_from_cosine

RELEASE_STEPS = 40  # how often the freed blocks that no step has reused are handed back


class FilmSarcTrainer(Trainer):
    """Trains a `FilmSarcModel` on datasets of raw posts, such as those from `load_posts`.

    It takes `Trainer`'s arguments, with the processor as `processing_class`, and those of the recipe.
    `args.learning_rate` is the text encoders' rate. Without `args`, it uses `FilmSarcTrainer.arguments()`.
    """

    model: Any
    processing_class: Any
    _made_optimizer = False

    def __init__(
        self,
        model: Any = None,
        args: TrainingArguments | None = None,
        *,
        processing_class: FilmSarcProcessor,
        film_learning_rate: float = Recipe.film_learning_rate,
        head_learning_rate: float = Recipe.head_learning_rate,
        vision_learning_rate: float = Recipe.vision_learning_rate,
        layer_decay: float = Recipe.layer_decay,
        film_weight_decay: float = Recipe.film_weight_decay,
        class_weight: Literal["none", "balanced"] = Recipe.class_weight,
        augment: bool = Recipe.augment,
        freeze_vision: bool = Recipe.freeze_vision,
        tune_vision_layers: int | None = Recipe.tune_vision_layers,
        calibrate: bool = Recipe.calibrate,
        **kwargs: Any,
    ) -> None:
        if class_weight not in ("none", "balanced"):
            raise InputError(f"`class_weight` is 'none' or 'balanced', not {class_weight!r}.")
        if not 0 < layer_decay <= 1:
            raise InputError(f"`layer_decay` must be above 0 and at most 1, not {layer_decay}.")
        args = args or self.arguments(eval_strategy="no" if kwargs.get("eval_dataset") is None else "epoch")
        args.remove_unused_columns = False  # the collator reads columns that `forward` does not name
        kwargs = {"data_collator": Collator(processing_class), "compute_metrics": measure_logits, **kwargs}
        super().__init__(model, args, processing_class=processing_class, **kwargs)
        self.group_settings = {
            "text": {"lr": args.learning_rate, "weight_decay": args.weight_decay},
            "vision": {"lr": vision_learning_rate, "weight_decay": args.weight_decay},
            "film": {"lr": film_learning_rate, "weight_decay": film_weight_decay},
            "head": {"lr": head_learning_rate, "weight_decay": args.weight_decay},
        }
        self.layer_decay, self.augment, self.calibrate = layer_decay, augment, calibrate
        if self.model.config.uses("film"):
            self._freeze(0 if freeze_vision else tune_vision_layers)
        self.class_weights: Tensor | None = None
        if class_weight == "balanced" and self.train_dataset is not None:
            counts = torch.tensor(column(self.train_dataset, "label")).bincount(minlength=2)
            self.class_weights = counts.sum() / (2 * counts.clamp(min=1))

    @staticmethod
    def arguments(output_dir: str = "runs/filmsarc", **overrides: Any) -> TrainingArguments:
        """`TrainingArguments` with the paper's recipe and this machine's fast settings as the defaults."""
        return TrainingArguments(output_dir, **{**training_defaults(overrides), **overrides})

    def _freeze(self, tuned_layers: int | None) -> None:
        """Leave only the vision model's last layers to learn. If there are none, its features are cached."""
        if tuned_layers is None:
            return
        self.model.vision_encoder.requires_grad_(False)
        for layer in grid_layers(self.model.vision_encoder, self.model.config.film_stage)[::-1][:tuned_layers]:
            layer.requires_grad_(True)
        if not tuned_layers and isinstance(self.data_collator, Collator):
            precision = self.accelerator.mixed_precision
            self.data_collator.cache = FeatureCache(self.model, self.processing_class, precision)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        """Train. Then fit the tagger on the final trunk, and the temperature and the threshold on validation."""
        self.model.config.temperature, self.model.config.threshold = 1.0, 0.5  # those of earlier weights
        given = [attribute_words(one) for one in column(self.train_dataset, "attributes")]
        fits = any(given) and self.model.config.uses("film") and self.model.config.uses("coattention")
        held_out = self.eval_dataset.values() if isinstance(self.eval_dataset, dict) else [self.eval_dataset or []]
        if fits and not (all(given) and all(all(column(posts, "attributes")) for posts in held_out)):
            self._fit_tagger(given)  # posts without attributes need words from the first step on
        elif fits:
            self.model.drop_tagger()  # or the checkpoints on the way would tag with words that training never used
        if self.model.config.has_agreement and not self.model.agreement.batches:
            self._warm_start()
        with self._training_used_rows(given):
            result = super().train(*args, **kwargs)
        if fits:
            self._fit_tagger(given)
        if self.calibrate and self.eval_dataset is not None:
            self._calibrate(next(iter(held_out)))
        return result

    @contextmanager
    def _training_used_rows(self, attributes: list[list[str]]) -> Iterator[None]:
        if self._made_optimizer:  # in an earlier call, for rows that are back in their tables
            self.optimizer, self.lr_scheduler, self.model_wrapped = None, None, self.model
        is_ours = self.optimizer is None and self.model_init is None and isinstance(self.data_collator, Collator)
        self._made_optimizer = is_ours and not (self.is_fsdp_enabled or self.is_deepspeed_enabled)
        with ExitStack() as stack:
            if self._made_optimizer:
                texts = column(self.train_dataset, "text")
                for table, ids in used_tokens(self.model, self.processing_class, texts, attributes).items():
                    stack.enter_context(used_rows_only(table, ids))
            yield

    def _calibrate(self, posts: Any) -> None:
        output: Any = self.predict(posts)
        z, labels, config = finite_logits(output), output.label_ids, self.model.config
        if len(set(labels)) > 1:
            config.temperature = fit_temperature(z, labels)
            config.threshold = best_threshold(sigmoid(z / config.temperature), labels)

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        if self.optimizer is None:
            model = self.accelerator.unwrap_model(self.model if model is None else model, keep_torch_compile=False)
            groups = parameter_groups(model, self.group_settings, self.layer_decay)
            kind, settings = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(self.args, model)
            self.optimizer = kind(groups, **settings)
        return self.optimizer

    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        if self.args.use_cpu and self.state.global_step % RELEASE_STEPS == 0:
            release_freed_memory()
        return super().training_step(*args, **kwargs)

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if self.class_weights is None or not model.training:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        outputs, labels = model(**inputs), inputs["labels"]
        smoothing = self.args.label_smoothing_factor
        losses = nn.functional.cross_entropy(outputs.logits, labels, reduction="none", label_smoothing=smoothing)
        loss = (losses * self.class_weights.to(losses.device)[labels]).mean()
        return (loss, outputs) if return_outputs else loss

    def _get_dataloader(self, dataset: Any, *args: Any, is_training: bool = False, **kwargs: Any) -> DataLoader[Any]:
        release_freed_memory()  # another kind of pass needs blocks of other sizes
        dataset, drop_last = undecoded(dataset), self.args.dataloader_drop_last
        if cache := getattr(self.data_collator, "cache", None):
            quiet = self.args.disable_tqdm or not self.args.should_log
            parts = (self.model, self.processing_class, self.accelerator)
            cache.fill(dataset, *parts, workers=self.args.dataloader_num_workers, quiet=quiet)
        if is_training:
            dataset = TrainingPosts(dataset, self._data_seed if self.augment else None)
        self.args.dataloader_drop_last = drop_last and is_training  # every row is scored
        try:
            return super()._get_dataloader(dataset, *args, is_training=is_training, **kwargs)  # type: ignore[misc]
        finally:
            self.args.dataloader_drop_last = drop_last

    def _get_train_sampler(self, train_dataset: Any = None) -> EpochSampler:
        strategy, texts = self.args.train_sampling_strategy, column(self.train_dataset, "text")
        lengths = None
        if strategy not in ("random", "sequential"):
            lengths = self.processing_class.count_tokens(texts)
        return EpochSampler(len(texts), self._data_seed, self._train_batch_size, lengths, strategy != "sequential")

    def _get_eval_sampler(self, eval_dataset: Any) -> None:
        """Keep the dataset's order, so that `predict` gives row after row."""
        return None

    def _load_best_model(self) -> None:
        release_freed_memory()  # or the mapped file of weights would come on top of training's peak
        super()._load_best_model()

    @property
    def _data_seed(self) -> int:
        return self.args.seed if self.args.data_seed is None else self.args.data_seed

    def tagger_precision(self, posts: Any) -> float:
        """The share of the tagger's words that are among these posts' own attributes."""
        features, given = self._tagger_rows(posts, [attribute_words(one) for one in column(posts, "attributes")])
        tags = self.model.tagger(features.to(self.model.device)).tolist()
        return precision([[self.model.config.tagger_words[index] for index in row] for row in tags], given)

    def _fit_tagger(self, given: Sequence[list[str]]) -> None:
        head = fit_head(*self._tagger_rows(self.train_dataset, given), self.model.config.tagger_top_k)
        self.model.set_tagger(*head, self.processing_class)

    def _tagger_rows(self, posts: Any, given: Sequence[list[str]]) -> tuple[Tensor, list[list[str]]]:
        """The pooled features and the attributes of each distinct picture that has some."""
        rows = {}
        for image, words in zip(column(posts, "image"), given, strict=True):
            source = (image["bytes"] or image["path"]) if isinstance(image, dict) else image
            if words:
                rows[source if isinstance(source, str | bytes) else id(source)] = ({"text": "", "image": source}, words)
        pictures, attributes = zip(*rows.values(), strict=True)
        return self._embeddings(list(pictures), "Tagger")[0], list(attributes)

    def _warm_start(self) -> None:
        posts = undecoded(self.train_dataset)
        rows = [
            posts[row] for row in random.Random(self._data_seed).sample(range(len(posts)), min(len(posts), MAX_POSTS))
        ]
        pictures, captions = self._embeddings(rows, "Agreement", captions=True)
        labels = torch.tensor([row["label"] for row in rows]).long()
        start_from_cosine(self.model, *(one.to(self.model.device) for one in (pictures, captions, labels)))

    @torch.no_grad()
    def _embeddings(self, posts: Any, title: str, captions: bool = False) -> list[Tensor]:
        """The posts' pooled pictures and, on request, SigLIP's embeddings of their texts."""
        found, quiet = [], self.args.disable_tqdm or not self.args.should_log
        for batch in tqdm(self.get_test_dataloader(posts), title, leave=False, disable=quiet):
            with self.accelerator.autocast():
                inputs: Any = self._prepare_inputs(batch)
                known = inputs.get("frozen", {})
                if not known:
                    known["pooled"] = self.model.pooled_features(self.model.feature_grid(inputs["pixel_values"]))
                if captions and "caption" not in known:
                    known["caption"] = self.model.caption_features(inputs["agreement_ids"])
            names = ("pooled", "caption") if captions else ("pooled",)
            found.append([self.accelerator.gather_for_metrics(known[name]).cpu() for name in names])
        return [torch.cat(parts) for parts in zip(*found, strict=True)]
