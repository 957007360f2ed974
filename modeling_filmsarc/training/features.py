"""The cache of frozen backbones' features and of OCR text, so that each image and text is processed only once.

An entry is a file that is named by its input's content, in a folder that is named by the backbone's weights and
settings. Files are written atomically, so an interrupted run keeps what it had done.
"""

import hashlib
import os
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from safetensors.torch import load, save
from torch import Tensor
from torch.utils.data import DataLoader, default_collate
from tqdm.auto import tqdm
from transformers import PreTrainedModel

from ..images import image_digest, load_image, unwrap
from ..modeling_filmsarc import FilmSarcModel
from ..ocr import OCR_VERSION
from ..post import Post, has_image
from ..processing_filmsarc import FilmSarcProcessor
from ..tables.files import cache_folder, sha256, write_bytes

BATCH_SIZE = 16
_VERSION = 1  # goes up when the same weights and input give other features
_PIXEL_SETTINGS = ("image_size", "image_mean", "image_std", "whole_picture", "crop_share", "resample")
# OCR stops once the model has enough tokens, which these settings and the tokenizer decide.
_OCR_SETTINGS = ("max_writing_tokens", "passage_tokens", "text_cleaning", "cleaning_version", "token_vocab_size")


class FeatureCache:
    """Knows where each post's features are. It holds no model, so it can be sent to a data loader's workers."""

    def __init__(self, model: FilmSarcModel, processor: FilmSarcProcessor, precision: str) -> None:
        config = model.config
        self.keeps_grid = config.has_film
        self.keeps_pooled = config.can_tag or config.has_text_tower
        pixel_settings = [getattr(processor, name) for name in _PIXEL_SETTINGS]
        settings = (precision, pixel_settings, config.film_stage, self.keeps_pooled, self.keeps_grid)
        self.image_folder = _backbone_folder(model.vision_encoder, *settings)
        self.caption_folder = _backbone_folder(model.agreement_encoder, precision) if config.has_text_tower else None
        self.caption_length = config.agreement_config.max_position_embeddings if config.has_text_tower else 0
        self.digests: dict[str, str] = {}  # by path or URL, so that a run reads each file once

    def fill(
        self,
        rows: Sequence[dict[str, Any]],
        model: FilmSarcModel,
        processor: FilmSarcProcessor,
        accelerator: Accelerator,
        workers: int = 0,
        hide_progress: bool | None = None,
    ) -> None:
        """Compute what these posts still lack. The processes of one machine share the work."""

        def image_features(pixels: Tensor) -> dict[str, Tensor]:
            features = model.get_image_features(pixels, self.keeps_pooled)
            grid = features.pop("grid")
            if torch.is_autocast_enabled(grid.device.type):  # the next layer would cast it anyway
                grid = grid.to(torch.get_autocast_dtype(grid.device.type))
            return {"grid": grid.permute(0, 2, 3, 1), **features} if self.keeps_grid else features

        def compute(
            title: str, inputs: dict[Path, Any], collate: Callable[..., Tensor], run: Callable[..., Any]
        ) -> None:
            own_share = sorted(inputs)[accelerator.local_process_index :: int(os.environ.get("LOCAL_WORLD_SIZE", 1))]
            missing = [path for path in own_share if not path.exists()]
            dataset: Any = [inputs[path] for path in missing]
            # With the global generator, training would take another course when the cache is full already.
            options: dict[str, Any] = {"num_workers": workers if missing else 0, "generator": torch.Generator()}
            loader = DataLoader(dataset, BATCH_SIZE, collate_fn=collate, **options)
            for number, batch in enumerate(tqdm(loader, title, leave=False, delay=1, disable=hide_progress)):
                with torch.no_grad(), accelerator.autocast():
                    features = {name: values.cpu() for name, values in run(batch.to(model.device)).items()}
                for index, path in enumerate(missing[number * BATCH_SIZE : (number + 1) * BATCH_SIZE]):
                    write_bytes(path, save({name: values[index].contiguous() for name, values in features.items()}))

        rows = [row for row in rows if has_image(row) or not processor.optional_picture]
        images = {self._image_file(row.get("image")): row.get("image") for row in rows}
        compute("Caching images", images, partial(_to_pixel_values, processor), image_features)
        if self.caption_folder and rows:
            caption_ids = processor.encode_row_words(rows)["agreement_ids"][:, : self.caption_length]
            texts = {self._caption_file(ids): ids for ids in caption_ids}
            compute("Caching texts", texts, torch.stack, lambda ids: {"caption": model.get_text_features(ids)})
        accelerator.wait_for_everyone()

    def read(self, images: Sequence[object], caption_ids: Tensor | None = None) -> dict[str, Tensor]:
        """Return the model's `frozen` input. If augmentation has changed a text, the model embeds the texts itself."""
        rows = [load(self._image_file(image).read_bytes()) for image in images]
        caption_files = [] if caption_ids is None else list(map(self._caption_file, caption_ids))
        if all(path.exists() for path in caption_files):
            for row, path in zip(rows, caption_files, strict=False):
                row |= load(path.read_bytes())
        features = default_collate(rows) if rows else {}
        return {name: values.permute(0, 3, 1, 2) if name == "grid" else values for name, values in features.items()}

    def _image_file(self, image: object) -> Path:
        source = unwrap(image)
        if not isinstance(source, str):
            return self.image_folder / (image_digest(source) or "none")
        if source not in self.digests:
            self.digests[source] = image_digest(source) or "none"
        return self.image_folder / self.digests[source]

    def _caption_file(self, ids: Tensor) -> Path:
        return Path(str(self.caption_folder), sha256(ids[: self.caption_length].numpy().tobytes()))


def cached_ocr(image: object, processor: FilmSarcProcessor) -> str:
    settings = [OCR_VERSION, version("rapidocr"), *(getattr(processor, name) for name in _OCR_SETTINGS)]
    path = cache_folder("writing") / sha256(repr(settings).encode())[:16] / (image_digest(image) or "none")
    if not path.exists():
        post = processor.load_images(Post(image=image))
        if post.error:
            raise post.error
        write_bytes(path, (post.writing or "").encode())
    return path.read_text(encoding="utf-8")


def _to_pixel_values(processor: FilmSarcProcessor, images: list[object]) -> Tensor:
    crops = [processor.crop(load_image(image)) for image in images]
    return torch.stack([torch.from_numpy(processor.normalize_pixels(crop)) for crop in crops])


def _backbone_folder(encoder: PreTrainedModel, *settings: object) -> Path:
    incidental = ("transformers_version", "_name_or_path", "architectures")
    config = {key: value for key, value in encoder.config.to_dict().items() if key not in incidental}
    digest = hashlib.sha256(repr((_VERSION, sorted(config.items()), settings)).encode())
    for tensor in encoder.state_dict().values():
        digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy())
    return cache_folder("features") / digest.hexdigest()[:32]
