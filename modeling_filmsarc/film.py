"""The FiLM branch: equations 1 and 2 of Gupta et al., on the network of Perez et al. (2018).

The paper gives the number of blocks and the output size. The other details follow its authors' notebook.
"""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

if TYPE_CHECKING:
    from .configuration_filmsarc import FilmSarcConfig

CONDITION_NORM = 8


def film(features: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    """Equation 2: scale and shift each channel of (batch, channels, height, width)."""
    return gamma[:, :, None, None] * features + beta[:, :, None, None]


class FilmProjection(nn.Linear):
    """Equation 1: gamma and beta for every block, each (batch, blocks, channels), from a vector of the text."""

    def __init__(self, input_size: int, config: "FilmSarcConfig") -> None:
        super().__init__(input_size, config.film_blocks * 2 * config.film_channels)
        self.output_shape = (config.film_blocks, 2, config.film_channels)

    def forward(self, input: Tensor) -> Any:
        gamma, beta = super().forward(input).unflatten(1, self.output_shape).unbind(dim=2)
        return 1 + gamma, beta


class GruFilmGenerator(nn.Module):
    """The paper's generator, which reads the GRU's state at the last word."""

    def __init__(self, config: "FilmSarcConfig") -> None:
        super().__init__()
        self.embedding = nn.Embedding(config.word_vocab_size, config.word_size, padding_idx=0)
        self.gru = nn.GRU(config.word_size, config.gru_size, batch_first=True)
        self.projection = FilmProjection(config.gru_size, config)

    def forward(self, word_ids: Tensor) -> tuple[Tensor, Tensor]:
        lengths = (word_ids != 0).sum(dim=1).clamp(min=1)  # a text without words reads one zero vector
        return self.projection(last_gru_state(self.gru, self.embedding(word_ids), lengths))


class TransformerFilmGenerator(nn.Module):
    """A generator that reads `[CLS]` and, if the model has a text tower, that tower's embedding.

    Such vectors are nearly the same for all texts. Unless they are standardized, so are gamma and beta.
    """

    def __init__(self, config: "FilmSarcConfig") -> None:
        super().__init__()
        input_size = config.text_config.hidden_size + (config.pooled_size if config.has_text_tower else 0)
        self.norm = SmallBatchNorm(input_size, affine=False) if config.standardized_film else None
        self.projection = FilmProjection(input_size, config)

    def forward(self, cls_state: Tensor, text_embeds: Tensor | None) -> tuple[Tensor, Tensor]:
        vectors = [cls_state] if text_embeds is None else [cls_state, text_embeds]
        if self.norm:
            return self.projection(self.norm(torch.cat([vector.to(cls_state.dtype) for vector in vectors], dim=1)))
        # At a fixed norm, a transformer's few huge activations cannot swamp gamma.
        condition = torch.cat([nn.functional.normalize(vector, dim=1) for vector in vectors], dim=1)
        return self.projection(condition.to(cls_state.dtype) * CONDITION_NORM)


class FilmBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.entry = nn.Conv2d(channels + 2, channels, 1)
        self.conv = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(channels, affine=False)

    def forward(self, features: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        residual = self.entry(with_coordinates(features)).relu()
        features = self.norm(self.conv(residual))
        return residual + film(features, gamma, beta).relu()


class SmallBatchNorm(nn.BatchNorm1d):
    """Batch norm that uses its running statistics for a batch of one row, which has no variance."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or len(input) > 1:
            return super().forward(input)
        statistics = self.running_mean, self.running_var
        return nn.functional.batch_norm(input, *statistics, self.weight, self.bias, eps=self.eps)


class FilmedNetwork(nn.Module):
    """Computes Q_film from the vision model's feature grid and the text's gamma and beta."""

    def __init__(self, config: "FilmSarcConfig") -> None:
        super().__init__()
        channels, pooled, output = config.film_channels, config.film_head_channels, config.film_output_size
        stem_conv = nn.Conv2d(config.grid_channels + 2, channels, 3, padding=1, bias=False)
        self.stem = nn.Sequential(stem_conv, nn.BatchNorm2d(channels), nn.ReLU())
        self.blocks = nn.ModuleList(FilmBlock(channels) for _ in range(config.film_blocks))
        self.head = nn.Sequential(nn.Conv2d(channels + 2, pooled, 1, bias=False), nn.BatchNorm2d(pooled), nn.ReLU())
        self.output = nn.Sequential(nn.Linear(pooled, output, bias=False), SmallBatchNorm(output), nn.ReLU())

    @property
    def is_frozen(self) -> bool:
        return not any(weight.requires_grad for weight in self.stem[1].parameters())

    def forward(self, grid: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        features = self.stem(with_coordinates(grid))
        for index, block in enumerate(self.blocks):
            features = block(features, gamma[:, index], beta[:, index])
        features = self.head(with_coordinates(features))
        return self.output(features.amax(dim=(2, 3)))


def with_coordinates(features: Tensor) -> Tensor:
    """Append two channels that run from -1 to 1, down and across."""
    batch_size, _, height, width = features.shape
    down = torch.linspace(-1, 1, height, device=features.device)
    across = torch.linspace(-1, 1, width, device=features.device)
    coordinates = torch.stack(torch.meshgrid(down, across, indexing="ij"), dim=-1).to(features.dtype)
    # Concatenated on the last axis, so that the result stays channels-last.
    channels_last = torch.cat([features.permute(0, 2, 3, 1), coordinates.expand(batch_size, -1, -1, -1)], dim=-1)
    return channels_last.permute(0, 3, 1, 2)


def has_hooks(module: nn.Module) -> bool:
    """Whether the module or a submodule has hooks, which a fused path would bypass."""
    return any(part._forward_hooks or part._forward_pre_hooks or part._backward_hooks for part in module.modules())


class _BatchedWeightGradient(torch.autograd.Function):
    """Zeros to add to each step's `state @ weight.T`. Their gradients give the weight's gradient in one product."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, like: Tensor, states: list[Tensor]) -> Tensor:
        ctx.states = states  # the caller fills this list as it steps
        return torch.zeros_like(like)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.T @ torch.cat(ctx.states), None, None


@torch.compiler.disable
def last_gru_state(gru: Any, inputs: Tensor, lengths: Tensor) -> Tensor:
    """Return each row's state after its `lengths` words, with the values and gradients of `nn.GRU`.

    On a CPU, `nn.GRU` builds a full gradient of its recurrent matrix (200 MB in the paper's model) at every word.
    """
    packed = pack_padded_sequence(inputs, lengths.cpu(), batch_first=True, enforce_sorted=False)
    if inputs.is_cuda or has_hooks(gru):  # cuDNN has one kernel for the whole loop
        return gru(packed)[1][0]
    step_sizes = packed.batch_sizes.tolist()  # the rows that are still running at each step
    input_gates = nn.functional.linear(packed.data, gru.weight_ih_l0, gru.bias_ih_l0)  # (all words, 3 * hidden)
    matrix = gru.weight_hh_l0.detach().to(input_gates.dtype)
    states: list[Tensor] = []
    gradient_taps = _BatchedWeightGradient.apply(gru.weight_hh_l0, input_gates.detach(), states)

    state = inputs.new_zeros(step_sizes[0], gru.hidden_size, dtype=torch.promote_types(inputs.dtype, torch.float32))
    finished = []
    for step_gates, tap in zip(input_gates.split(step_sizes), gradient_taps.split(step_sizes), strict=True):
        finished.append(state[len(step_gates) :])
        state = state[: len(step_gates)]
        cast_state = state.to(input_gates.dtype)
        state_gates = (cast_state @ matrix.T + tap if states else tap) + gru.bias_hh_l0  # the first state is zero
        states.append(cast_state.detach())
        input_reset, input_update, input_new = step_gates.chunk(3, dim=1)
        state_reset, state_update, state_new = state_gates.chunk(3, dim=1)
        reset = torch.sigmoid(input_reset + state_reset)
        update = torch.sigmoid(input_update + state_update)
        state = (1 - update) * torch.tanh(input_new + reset * state_new) + update * state
    return torch.cat([state, *reversed(finished)])[packed.unsorted_indices].to(inputs.dtype)
