"""The FiLM branch: equations 1 and 2 of Gupta et al., on the network of Perez et al. (2018).

The paper gives the number of blocks and the output's size; the other details follow its authors' notebook.
"""

import torch
from torch import Tensor, nn

from .configuration_filmsarc import FilmSarcConfig
from .gru import last_state

STATE_LENGTH = 8


def film(features: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    """Equation 2: scale and shift each channel of (batch, channels, height, width)."""
    return gamma[:, :, None, None] * features + beta[:, :, None, None]


def with_coordinates(features: Tensor) -> Tensor:
    """Append two channels that run from -1 to 1, down and across."""
    batch, _, height, width = features.shape
    down = torch.linspace(-1, 1, height, device=features.device)
    across = torch.linspace(-1, 1, width, device=features.device)
    grid = torch.stack(torch.meshgrid(down, across, indexing="ij"), dim=-1).to(features.dtype)
    # Joined on the last axis, so that the result stays channels-last.
    return torch.cat([features.permute(0, 2, 3, 1), grid.expand(batch, -1, -1, -1)], dim=-1).permute(0, 3, 1, 2)


class FilmGenerator(nn.Module):
    """Equation 1: gamma and beta for every block, from the GRU's state at the text's last word."""

    def __init__(self, config: FilmSarcConfig) -> None:
        super().__init__()
        self.shape = (config.film_blocks, 2, config.film_channels)
        self.embedding = nn.Embedding(config.word_vocab_size, config.word_size, padding_idx=0)
        self.gru = nn.GRU(config.word_size, config.gru_size, batch_first=True)
        self.projection = nn.Linear(config.gru_size, config.film_blocks * 2 * config.film_channels)

    def forward(self, word_ids: Tensor) -> tuple[Tensor, Tensor]:
        lengths = (word_ids != 0).sum(dim=1).clamp(min=1)  # a text with no words reads one zero vector
        return self.modulation(last_state(self.gru, self.embedding(word_ids), lengths))

    def modulation(self, state: Tensor) -> tuple[Tensor, Tensor]:
        gamma, beta = self.projection(state).unflatten(1, self.shape).unbind(dim=2)  # (batch, blocks, channels)
        return 1 + gamma, beta


class TransformerFilmGenerator(nn.Module):
    """Equation 1 with a transformer in the GRU's place: from `[CLS]` and, if given, the text tower's embedding."""

    def __init__(self, config: FilmSarcConfig) -> None:
        super().__init__()
        self.shape = (config.film_blocks, 2, config.film_channels)
        size = config.text_config.hidden_size + (config.pooled_size if config.has_agreement else 0)
        self.projection = nn.Linear(size, config.film_blocks * 2 * config.film_channels)

    def forward(self, cls: Tensor, caption: Tensor | None) -> tuple[Tensor, Tensor]:
        readings = [cls] if caption is None else [cls, caption]
        # At a fixed length, a transformer's few huge values cannot swamp gamma.
        state = torch.cat([nn.functional.normalize(reading, dim=1) for reading in readings], dim=1)
        gamma, beta = self.projection(state.to(cls.dtype) * STATE_LENGTH).unflatten(1, self.shape).unbind(dim=2)
        return 1 + gamma, beta


class FilmBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.entry = nn.Conv2d(channels + 2, channels, 1)
        self.conv = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(channels, affine=False)

    def forward(self, features: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        features = self.entry(with_coordinates(features)).relu()
        return features + film(self.norm(self.conv(features)), gamma, beta).relu()


class RowNorm(nn.BatchNorm1d):
    """Batch norm that falls back on its running statistics for a batch of one row, which has none of its own."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or len(input) > 1:
            return super().forward(input)
        return nn.functional.batch_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


class FilmedNetwork(nn.Module):
    """From the trunk's feature grid and the text's gamma and beta to Q_film."""

    def __init__(self, config: FilmSarcConfig, in_channels: int) -> None:
        super().__init__()
        channels, pooled, output = config.film_channels, config.film_head_channels, config.film_output_size
        self.stem = nn.Sequential(
            nn.Conv2d(in_channels + 2, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels), nn.ReLU()
        )
        self.blocks = nn.ModuleList(FilmBlock(channels) for _ in range(config.film_blocks))
        self.head = nn.Sequential(nn.Conv2d(channels + 2, pooled, 1, bias=False), nn.BatchNorm2d(pooled), nn.ReLU())
        self.output = nn.Sequential(nn.Linear(pooled, output, bias=False), RowNorm(output), nn.ReLU())

    @property
    def is_frozen(self) -> bool:
        return not any(weight.requires_grad for weight in self.stem[1].parameters())

    def forward(self, grid: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        features = self.stem(with_coordinates(grid))
        for index, block in enumerate(self.blocks):
            features = block(features, gamma[:, index], beta[:, index])
        return self.output(self.head(with_coordinates(features)).amax(dim=(2, 3)))
