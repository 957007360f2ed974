"""One adapter for each family of vision model. Nothing else in the package asks which family it has."""

from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import normalize
from transformers import AutoModel, PreTrainedConfig, PreTrainedModel

from .errors import InputError
from .resnet import run_resnet


class Vit:
    """A plain vision transformer, such as DINOv2. The other families change what differs for them."""

    model_types: tuple[str, ...] = ("vit", "dinov2", "dinov2_with_registers")
    has_text_tower = False  # with one, a model can measure agreement and name pictures with no training
    has_patches = True  # a patch is a tile of the square, while a convolution's cell is centred on its tile's corner
    # For a backbone that comes without an image processor. Otherwise the defaults are ImageNet's.
    picture_settings: dict[str, object] = {}

    def tower_config(self, pretrained: Any, stages: int | None) -> PreTrainedConfig:
        """The part of a pretrained model's config that reads pictures. A convolutional one is cut after `stages`."""
        return pretrained

    def build(self, config: PreTrainedConfig) -> PreTrainedModel:
        encoder = AutoModel.from_config(config)
        if hasattr(encoder, "pooler"):
            encoder.pooler = None  # a classifier's checkpoint has no weights for it
        return encoder

    def sizes(self, config: Any, stage: int) -> tuple[int, int]:
        """The channels of the grid, and the length of the pooled features."""
        return config.hidden_size, config.hidden_size

    def features(self, encoder: Any, stage: int, pixels: Tensor, pool: bool) -> tuple[Tensor, Tensor | None]:
        """The grid (batch, channels, height, width) and, at least if `pool` asks for it, one vector a picture."""
        output, side = encoder(pixel_values=pixels), pixels.shape[-1] // encoder.config.patch_size
        grid = output.last_hidden_state[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
        return grid, normalize(self._pooled(output).float(), dim=1)

    def _pooled(self, output: Any) -> Tensor:
        return output.last_hidden_state[:, 0]

    def layers(self, encoder: Any, stage: int) -> list[nn.Module]:
        """The layers or blocks below the grid, the lowest first."""
        return list(next(part for part in encoder.modules() if isinstance(part, nn.ModuleList)))

    def beside_grid(self, encoder: Any, stage: int) -> list[nn.Module | Tensor]:
        """The parts that the grid does not depend on. They never learn."""
        return [weight for name, weight in encoder.named_parameters() if name.endswith("mask_token")]

    def exact_parts(self, encoder: Any) -> list[nn.Module]:
        """What stays in float32 when the rest is rounded: here, all that feeds the sum through the layers."""
        inside = {part for layer in self.layers(encoder, 0) for part in layer.modules() if isinstance(part, nn.Linear)}
        return [part for part in encoder.modules() if part not in inside and list(part.parameters(recurse=False))]

    def text_tower(self, config: PreTrainedConfig) -> PreTrainedModel:
        raise InputError(f"A {self.model_types[0]} has no text tower, so it cannot have an `agreement_config`.")

    def caption(self, tower: PreTrainedModel, ids: Tensor) -> Tensor:
        """The text tower's embedding. It was trained with its padding unmasked."""
        return tower(input_ids=ids).pooler_output


class Siglip(Vit):
    model_types = ("siglip", "siglip_vision_model")
    has_text_tower = True
    picture_settings = {"whole_picture": True, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}

    def tower_config(self, pretrained: Any, stages: int | None) -> PreTrainedConfig:
        return pretrained.vision_config

    def build(self, config: PreTrainedConfig) -> PreTrainedModel:
        encoder = super().build(config)
        encoder.get_submodule("head").register_forward_pre_hook(_patches_first)
        return encoder

    def _pooled(self, output: Any) -> Tensor:
        return output.pooler_output

    def beside_grid(self, encoder: Any, stage: int) -> list[nn.Module | Tensor]:
        return [encoder.head]

    def text_tower(self, config: PreTrainedConfig) -> PreTrainedModel:
        return transformers.SiglipTextModel(config)  # type: ignore[arg-type]


def _patches_first(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """The same values, laid out as torch's attention layer reads them. Or it copies its matrix for each patch."""
    return inputs[0].transpose(0, 1).contiguous().transpose(0, 1)


class Clip(Vit):
    model_types = ("clip", "clip_vision_model")
    has_text_tower = True

    def tower_config(self, pretrained: Any, stages: int | None) -> PreTrainedConfig:
        pretrained.vision_config.projection_dim = pretrained.projection_dim
        return pretrained.vision_config

    def build(self, config: PreTrainedConfig) -> PreTrainedModel:
        return transformers.CLIPVisionModelWithProjection(config)  # type: ignore[arg-type]

    def sizes(self, config: Any, stage: int) -> tuple[int, int]:
        return config.hidden_size, config.projection_dim

    def _pooled(self, output: Any) -> Tensor:
        return output.image_embeds

    def beside_grid(self, encoder: Any, stage: int) -> list[nn.Module | Tensor]:
        return [encoder.vision_model.post_layernorm, encoder.visual_projection]

    def text_tower(self, config: PreTrainedConfig) -> PreTrainedModel:
        return transformers.CLIPTextModelWithProjection(config)  # type: ignore[arg-type]

    def caption(self, tower: PreTrainedModel, ids: Tensor) -> Tensor:
        return tower(input_ids=ids).text_embeds


class ResNet(Vit):
    model_types = ("resnet",)
    has_patches = False

    def tower_config(self, pretrained: Any, stages: int | None) -> PreTrainedConfig:
        dropped = ("stage_names", "out_features", "out_indices")
        values = {key: value for key, value in pretrained.to_dict().items() if key not in dropped}
        return type(pretrained)(**values | {key: values[key][:stages] for key in ("depths", "hidden_sizes")})

    def build(self, config: PreTrainedConfig) -> PreTrainedModel:
        return AutoModel.from_config(config, attn_implementation="eager")  # it has none, and refuses any other kind

    def sizes(self, config: Any, stage: int) -> tuple[int, int]:
        return config.hidden_sizes[:stage][-1], config.hidden_sizes[-1]

    def features(self, encoder: Any, stage: int, pixels: Tensor, pool: bool) -> tuple[Tensor, Tensor | None]:
        grid, top = run_resnet(encoder, stage, pixels, to_the_top=pool)
        return grid, None if top is None else top.mean(dim=(2, 3), dtype=torch.float32)

    def layers(self, encoder: Any, stage: int) -> list[nn.Module]:
        return [block for one in encoder.encoder.stages[:stage] for block in one.layers]

    def beside_grid(self, encoder: Any, stage: int) -> list[nn.Module | Tensor]:
        return list(encoder.encoder.stages[stage:])

    def exact_parts(self, encoder: Any) -> list[nn.Module]:
        """Three quarters of ResNet-50's rounding error would come from its stem and first block."""
        return [encoder.embedder, encoder.encoder.stages[0].layers[0]]


FAMILIES = {name: family() for family in (ResNet, Siglip, Clip, Vit) for name in family.model_types}


def family_of(config: PreTrainedConfig) -> Vit:
    if config.model_type not in FAMILIES:
        raise InputError(f"A vision model's type is one of {', '.join(FAMILIES)}, not {config.model_type}.")
    return FAMILIES[config.model_type]
