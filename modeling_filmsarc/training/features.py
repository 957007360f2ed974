"""The cache of what frozen backbones compute, so that each picture and text goes through them once, ever.

An entry is a file named by its input's content, in a folder named by the backbone's weights and settings. Files
appear whole or not at all, so an interrupted run keeps what it had done.
"""

import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors.torch import load, save
from torch import Tensor
from torch.utils.data import DataLoader, default_collate
from tqdm.auto import tqdm

from ..data.cache import cache_folder, digest, write_whole
from ..images import is_absent, open_image, read_file
from .batches import column

BATCH_SIZE = 16
_VERSION = 1  # goes up when the same weights and input give other features


class FeatureCache:
    """Knows where each post's features are. It holds no model, so loader workers can be given it."""

    def __init__(self, model: Any, processor: Any, precision: str) -> None:
        pixels = [getattr(processor, name) for name in ("image_size", "image_mean", "image_std", "whole_picture")]
        self.pools = model.config.uses("coattention") or model.config.has_agreement
        self.pictures = _folder(model.vision_encoder, precision, pixels, model.config.film_stage, self.pools)
        self.captions = _folder(model.agreement_encoder, precision) if model.config.has_agreement else None
        self.names: dict[str, str] = {}  # by path or URL, so that a run reads each file once

    def fill(self, posts: Any, model: Any, processor: Any, accelerator: Any, workers: int, quiet: bool) -> None:
        """Compute what these posts still lack. The processes of one machine share the work."""

        def picture_features(pixels: Tensor) -> dict[str, Tensor]:
            grid = model.feature_grid(pixels)
            pooled = {"pooled": model.pooled_features(grid)} if self.pools else {}
            # Under autocast the next layer would round it anyway, and it takes half the room.
            rounded = torch.is_autocast_enabled(grid.device.type)
            grid = grid.to(torch.get_autocast_dtype(grid.device.type)) if rounded else grid
            return {"grid": grid.permute(0, 2, 3, 1), **pooled}

        def compute(
            title: str, inputs: dict[Path, Any], encode: Callable[..., Tensor], run: Callable[..., Any]
        ) -> None:
            share = sorted(inputs)[accelerator.local_process_index :: int(os.environ.get("LOCAL_WORLD_SIZE", 1))]
            missing = [path for path in share if not path.exists()]
            rows: Any = _Encoded([inputs[path] for path in missing], encode)
            # A generator of its own, or training would take another course when the cache is full already.
            batches = DataLoader(rows, BATCH_SIZE, num_workers=workers * bool(missing), generator=torch.Generator())
            for number, batch in enumerate(tqdm(batches, title, leave=False, delay=1, disable=quiet)):
                with torch.no_grad(), accelerator.autocast():
                    features = {name: values.cpu() for name, values in run(batch.to(model.device)).items()}
                for row, path in enumerate(missing[number * BATCH_SIZE : (number + 1) * BATCH_SIZE]):
                    write_whole(path, save({name: values[row].contiguous() for name, values in features.items()}))

        images = {self._picture_file(image): image for image in column(posts, "image")}
        compute("Caching pictures", images, processor.encode_picture, picture_features)
        if self.captions:
            spelt = processor.encode_words(column(posts, "text"), None)["agreement_ids"]
            texts = {self._caption_file(ids): ids for ids in spelt}
            compute("Caching texts", texts, torch.clone, lambda ids: {"caption": model.caption_features(ids)})
        accelerator.wait_for_everyone()

    def read(self, images: list[Any], agreement_ids: Tensor | None) -> dict[str, Tensor]:
        """The model's `frozen` input."""
        rows = [load(self._picture_file(image).read_bytes()) for image in images]
        if agreement_ids is not None:
            for row, ids in zip(rows, agreement_ids, strict=True):
                row |= load(self._caption_file(ids).read_bytes())
        features = default_collate(rows)
        return {**features, "grid": features["grid"].permute(0, 3, 1, 2)}

    def _picture_file(self, image: Any) -> Path:
        if isinstance(image, Image.Image) or is_absent(image):
            picture = open_image(image)
            return self.pictures / digest(repr(picture.size).encode() + picture.tobytes())
        source = (image["bytes"] or image["path"]) if isinstance(image, dict) else image
        if not isinstance(source, str):
            return self.pictures / digest(read_file(source))
        if source not in self.names:
            self.names[source] = digest(read_file(source))
        return self.pictures / self.names[source]

    def _caption_file(self, ids: Tensor) -> Path:
        return Path(str(self.captions), digest(ids.numpy().tobytes()))


class _Encoded:
    def __init__(self, inputs: Sequence[Any], encode: Callable[..., Tensor]) -> None:
        self.inputs, self.encode = inputs, encode

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, index: int) -> Tensor:
        return self.encode(self.inputs[index])


def _folder(encoder: Any, *settings: Any) -> Path:
    incidental = ("transformers_version", "_name_or_path", "architectures")
    shape = {key: value for key, value in encoder.config.to_dict().items() if key not in incidental}
    content = hashlib.sha256(repr((_VERSION, sorted(shape.items()), settings)).encode())
    for tensor in encoder.state_dict().values():
        content.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy())
    return cache_folder("features") / content.hexdigest()[:32]
