"""The two kinds of vision model, a ResNet and SigLIP's image tower, behind the same few functions."""

from typing import Any

from torch import Tensor, nn

from .configuration_filmsarc import FilmSarcConfig
from .trunk import run_stages, run_trunk


def is_siglip(vision_config: Any) -> bool:
    return vision_config.model_type == "siglip_vision_model"


def sizes(config: FilmSarcConfig) -> tuple[int, int]:
    """The channels of the feature grid, and the length of the pooled features."""
    vision = config.vision_config
    if is_siglip(vision):
        return vision.hidden_size, vision.hidden_size
    return vision.hidden_sizes[config.film_stage - 1], vision.hidden_sizes[-1]


def feature_grid(encoder: Any, film_stage: int, pixel_values: Tensor) -> Tensor:
    if not is_siglip(encoder.config):
        return run_trunk(encoder, film_stage, pixel_values)
    patches = encoder.post_layernorm(encoder.encoder(inputs_embeds=encoder.embeddings(pixel_values)).last_hidden_state)
    return patches.unflatten(1, (encoder.config.image_size // encoder.config.patch_size, -1)).permute(0, 3, 1, 2)


def pooled_features(encoder: Any, film_stage: int, grid: Tensor) -> Tensor:
    if not is_siglip(encoder.config):
        return run_stages(encoder.encoder.stages[film_stage:], grid).float().mean(dim=(2, 3))
    return nn.functional.normalize(encoder.head(grid.flatten(2).mT).float(), dim=1)


def grid_layers(encoder: Any, film_stage: int) -> list[nn.Module]:
    """The transformer layers or residual blocks below the grid, the lowest first."""
    if is_siglip(encoder.config):
        return list(encoder.encoder.layers)
    return [block for stage in encoder.encoder.stages[:film_stage] for block in stage.layers]


def pooling_part(encoder: Any, film_stage: int) -> nn.Module:
    return encoder.head if is_siglip(encoder.config) else encoder.encoder.stages[film_stage:]
