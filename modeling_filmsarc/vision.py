"""One adapter for each family of vision models, and the agreement view for the families that have a text tower."""

from collections.abc import Iterable
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import normalize
from transformers import AutoModel, PreTrainedConfig, PreTrainedModel

from .errors import CheckpointError
from .film import has_hooks


class VitFamily:
    """A plain vision transformer, such as DINOv2. The other families override what differs."""

    model_types: tuple[str, ...] = ("vit", "dinov2", "dinov2_with_registers")
    has_text_tower = False
    has_patches = True
    image_settings: dict[str, object] = {}  # for a backbone that comes without an image processor

    def encoder_config(self, pretrained: Any, stages: int | None) -> PreTrainedConfig:
        """Return the vision part of a pretrained config. A convolutional network is cut after `stages`."""
        return pretrained

    def build(self, config: PreTrainedConfig) -> PreTrainedModel:
        encoder = AutoModel.from_config(config)
        if hasattr(encoder, "pooler"):
            encoder.pooler = None  # a classifier's checkpoint has no weights for it
        return encoder

    def feature_sizes(self, config: Any, stage: int) -> tuple[int, int]:
        """Return the channels of the grid, and the size of the pooled features."""
        return config.hidden_size, config.hidden_size

    def features(self, encoder: Any, stage: int, pixels: Tensor, pool: bool) -> tuple[Tensor, Tensor | None]:
        """Return the grid (batch, channels, height, width) and, at least if `pool` is set, the pooled features."""
        output = encoder(pixel_values=pixels)
        side = pixels.shape[-1] // encoder.config.patch_size
        patches = output.last_hidden_state[:, -side * side :]
        grid = patches.unflatten(1, (side, side)).permute(0, 3, 1, 2)
        return grid, normalize(self.pool(output).float(), dim=1)

    def pool(self, output: Any) -> Tensor:
        return output.last_hidden_state[:, 0]

    def layers(self, encoder: Any, stage: int) -> list[nn.Module]:
        """Return the layers below the grid, the lowest first."""
        return list(next(module for module in encoder.modules() if isinstance(module, nn.ModuleList)))

    def unused_by_grid(self, encoder: Any, stage: int) -> list[nn.Module | Tensor]:
        """Return the parts that the grid does not depend on. They stay frozen."""
        return [weight for name, weight in encoder.named_parameters() if name.endswith("mask_token")]

    def float32_modules(self, encoder: Any) -> list[nn.Module]:
        """Return the modules that stay in float32 under bfloat16: here, all that feeds the residual stream."""
        in_layers = {module for layer in self.layers(encoder, 0) for module in layer.modules()}
        with_weights = [module for module in encoder.modules() if list(module.parameters(recurse=False))]
        return [module for module in with_weights if not (module in in_layers and isinstance(module, nn.Linear))]

    def build_text_tower(self, config: PreTrainedConfig) -> PreTrainedModel:
        raise CheckpointError(f"A {self.model_types[0]} has no text tower, so it cannot have an `agreement_config`.")

    def text_features(self, tower: PreTrainedModel, ids: Tensor) -> Tensor:
        return tower(input_ids=ids).pooler_output  # the tower was trained without an attention mask


class SiglipFamily(VitFamily):
    model_types = ("siglip", "siglip_vision_model")
    has_text_tower = True
    image_settings = {"whole_picture": True, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}

    def encoder_config(self, pretrained: Any, stages: int | None) -> PreTrainedConfig:
        return pretrained.vision_config

    def build(self, config: PreTrainedConfig) -> PreTrainedModel:
        encoder = super().build(config)
        encoder.get_submodule("head").register_forward_pre_hook(_sequence_first_layout)
        return encoder

    def pool(self, output: Any) -> Tensor:
        return output.pooler_output

    def unused_by_grid(self, encoder: Any, stage: int) -> list[nn.Module | Tensor]:
        return [encoder.head]

    def build_text_tower(self, config: Any) -> PreTrainedModel:
        return transformers.SiglipTextModel(config)


class ClipFamily(VitFamily):
    model_types = ("clip", "clip_vision_model")
    has_text_tower = True

    def encoder_config(self, pretrained: Any, stages: int | None) -> PreTrainedConfig:
        pretrained.vision_config.projection_dim = pretrained.projection_dim
        return pretrained.vision_config

    def build(self, config: Any) -> PreTrainedModel:
        return transformers.CLIPVisionModelWithProjection(config)

    def feature_sizes(self, config: Any, stage: int) -> tuple[int, int]:
        return config.hidden_size, config.projection_dim

    def pool(self, output: Any) -> Tensor:
        return output.image_embeds

    def unused_by_grid(self, encoder: Any, stage: int) -> list[nn.Module | Tensor]:
        return [encoder.vision_model.post_layernorm, encoder.visual_projection]

    def build_text_tower(self, config: Any) -> PreTrainedModel:
        return transformers.CLIPTextModelWithProjection(config)

    def text_features(self, tower: PreTrainedModel, ids: Tensor) -> Tensor:
        return tower(input_ids=ids).text_embeds


class ResNetFamily(VitFamily):
    """A ResNet whose batch norms keep their statistics, and so fold into the convolutions in training too.

    The values and gradients are those of the ResNet in eval mode, and the backward pass needs half the memory.
    """

    model_types = ("resnet",)
    has_patches = False

    def encoder_config(self, pretrained: Any, stages: int | None) -> PreTrainedConfig:
        derived = ("stage_names", "out_features", "out_indices")
        values = {key: value for key, value in pretrained.to_dict().items() if key not in derived}
        values |= {key: values[key][:stages] for key in ("depths", "hidden_sizes")}
        return type(pretrained)(**values)

    def build(self, config: PreTrainedConfig) -> PreTrainedModel:
        return AutoModel.from_config(config, attn_implementation="eager")  # it has no attention, and refuses others

    def feature_sizes(self, config: Any, stage: int) -> tuple[int, int]:
        return config.hidden_sizes[:stage][-1], config.hidden_sizes[-1]

    def features(self, encoder: Any, stage: int, pixels: Tensor, pool: bool) -> tuple[Tensor, Tensor | None]:
        if has_hooks(encoder):
            grids = encoder(pixels, output_hidden_states=True).hidden_states
            return grids[: stage + 1][-1], grids[-1].mean(dim=(2, 3), dtype=torch.float32)
        stages = encoder.encoder.stages

        def run_early_stages(images: Tensor) -> Tensor:
            stem = _run_folded(encoder.embedder.embedder, images.contiguous(memory_format=torch.channels_last))
            return _run_stages(stages[:stage][:2], encoder.embedder.pooler(stem))

        if pixels.device.type == "cpu" and not torch.compiler.is_compiling():
            # The large early grids of eight images stay in a CPU's cache.
            early = torch.cat([run_early_stages(images) for images in pixels.split(8)])
        else:
            early = run_early_stages(pixels)
        grid = _run_stages(stages[2:stage], early)
        return grid, _run_stages(stages[stage:], grid).mean(dim=(2, 3), dtype=torch.float32) if pool else None

    def layers(self, encoder: Any, stage: int) -> list[nn.Module]:
        return [block for group in encoder.encoder.stages[:stage] for block in group.layers]

    def unused_by_grid(self, encoder: Any, stage: int) -> list[nn.Module | Tensor]:
        return list(encoder.encoder.stages[stage:])

    def float32_modules(self, encoder: Any) -> list[nn.Module]:
        """The stem and the first block would cause three quarters of ResNet-50's rounding error."""
        return [encoder.embedder, encoder.encoder.stages[0].layers[0]]


FAMILIES = {
    model_type: family()
    for family in (ResNetFamily, SiglipFamily, ClipFamily, VitFamily)
    for model_type in family.model_types
}


def get_family(config: PreTrainedConfig) -> VitFamily:
    if config.model_type not in FAMILIES:
        raise CheckpointError(f"A vision model's type is one of {', '.join(FAMILIES)}, not {config.model_type}.")
    return FAMILIES[config.model_type]


class Agreement(nn.Module):
    """The product of the centred image and text embeddings, and their cosine. The paper has no such view."""

    centres: Tensor  # (2, 1, size): the running means of the image and text embeddings
    batches: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(2, 1, size))
        self.register_buffer("batches", torch.zeros((), dtype=torch.long))

    def forward(self, image_embeds: Tensor, text_embeds: Tensor) -> Tensor:
        pair = normalize(torch.stack([image_embeds.float(), text_embeds.float()]), dim=2)  # (2, batch, size)
        if self.training:
            # Unlike batch norm, training also subtracts the running mean, because one batch's mean would be noise.
            self.batches += 1
            self.centres += (pair.detach().mean(dim=1, keepdim=True) - self.centres) / self.batches.clamp(max=100)
        image, text = normalize(pair - self.centres, dim=2)
        product, size = image * text, image.shape[1]
        # The cosine is by far the best single feature. Its larger scale lets a few steps learn its weight.
        return torch.cat([product * size**0.5, product.sum(dim=1, keepdim=True) * size], dim=1)


def fold_batch_norm(unit: Any) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of one convolution that equals a ResNet unit's convolution and batch norm."""
    conv, norm = unit.convolution, unit.normalization
    if isinstance(norm, nn.Identity):  # already folded
        return conv.weight, conv.bias
    scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
    return conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale


def _run_stages(stages: Iterable[Any], features: Tensor) -> Tensor:
    for block in (block for stage in stages for block in stage.layers):
        shortcut = features if isinstance(block.shortcut, nn.Identity) else _run_folded(block.shortcut, features)
        for unit in block.layer:
            features = _run_folded(unit, features)
        features = _activate(block.activation, features.add_(shortcut))
    return features


def _run_folded(unit: Any, features: Tensor) -> Tensor:
    conv = unit.convolution
    weight, bias = fold_batch_norm(unit)
    stride = conv.stride
    if conv.kernel_size == (1, 1) and conv.in_channels % 16:
        # On a CPU, torch 2.14 corrupts memory in the backward pass of a strided, channels-last 1x1 convolution
        # with few channels. Skipping the pixels first gives the same result.
        features, stride = features[:, :, :: stride[0], :: stride[1]], (1, 1)
    if not (features.is_meta or torch.is_autocast_enabled(features.device.type)):
        features = features.to(weight.dtype)  # the first units may have a higher precision than the rest
    features = nn.functional.conv2d(features, weight, bias, stride, conv.padding)
    return _activate(unit.activation, features) if hasattr(unit, "activation") else features


def _activate(activation: nn.Module, features: Tensor) -> Tensor:
    return features.relu_() if isinstance(activation, nn.ReLU) else activation(features)


def _sequence_first_layout(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """Lay the patches out in memory as `nn.MultiheadAttention` reads them, or it copies its matrix for each patch."""
    return inputs[0].transpose(0, 1).contiguous().transpose(0, 1)
