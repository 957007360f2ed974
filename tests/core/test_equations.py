"""The paper's equations, against values worked out by hand or by torch's own modules."""

import math

import pytest
import torch
from helpers import as_dicts, encode, tiny_model
from torch import nn
from transformers import ResNetConfig, ResNetModel

from modeling_filmsarc import FilmSarcConfig
from modeling_filmsarc.coattention import CoAttention
from modeling_filmsarc.film import FilmBlock, GruFilmGenerator, film, last_gru_state, with_coordinates
from modeling_filmsarc.vision import get_family

close = torch.testing.assert_close


def test_equation_1_reads_the_state_at_the_last_real_word():
    torch.manual_seed(0)
    generator = GruFilmGenerator(
        FilmSarcConfig(word_vocab_size=9, word_size=3, gru_size=5, film_blocks=2, film_channels=4)
    )
    gamma, beta = generator(torch.tensor([[3, 4, 0, 0], [5, 6, 7, 8]]))
    state = generator.gru(generator.embedding.weight[[3, 4]])[1][0]
    values = generator.projection.weight @ state + generator.projection.bias
    close(gamma[0], 1 + torch.stack([values[0:4], values[8:12]]))
    close(beta[0], torch.stack([values[4:8], values[12:16]]))


def test_equation_2_scales_and_shifts_each_channel():
    features = torch.tensor([[[[1.0, 2.0]], [[3.0, 4.0]]]])
    result = film(features, gamma=torch.tensor([[2.0, -1.0]]), beta=torch.tensor([[0.5, 10.0]]))
    assert result.tolist() == [[[[2.5, 4.5]], [[7.0, 6.0]]]]


def test_a_block_adds_its_filmed_convolution_to_its_entry():
    block = FilmBlock(1).eval()
    with torch.no_grad():
        block.entry.weight.copy_(torch.tensor([2.0, 0.0, 1.0]).view(1, 3, 1, 1))  # 2 * input + column
        block.entry.bias.zero_()
        block.conv.weight.fill_(1)
    block.norm.running_mean.fill_(1)
    block.norm.running_var.fill_(4)
    # The entry gives [1, 7], the convolution 8 in both places, the norm 3.5, and FiLM 2 * 3.5 - 1.
    result = block(torch.tensor([[[[1.0, 3.0]]]]), torch.tensor([[2.0]]), torch.tensor([[-1.0]]))
    assert result.flatten().tolist() == pytest.approx([7, 13], abs=1e-4)


def test_coordinates_run_from_minus_one_to_one():
    _, down, across = with_coordinates(torch.zeros(1, 1, 2, 3))[0].tolist()
    assert (down, across) == ([[-1, -1, -1], [1, 1, 1]], [[-1, 0, 1], [-1, 0, 1]])


def test_equations_3_to_5_ignore_padding():
    layer = CoAttention(2, 2)
    layer.weight.data = torch.tensor([[0.1, 0.2], [0.0, -0.3]])
    p = torch.tensor([[[1.0, 0.0], [1.0, 2.0], [-50.0, 0.0]]])
    q = torch.tensor([[[1.0, 1.0], [-4.0, 0.5], [9.0, 9.0]]])
    mask = torch.tensor([[1, 1, 0]])
    # P W = [[0.1, 0.2], [0.1, -0.4]], so P W Qᵀ = [[0.3, -0.3], [-0.3, -0.6]], with column maxima 0.3 and -0.3.
    alpha = math.tanh(0.3)
    assert layer(p, mask, q, mask)[0].tolist() == pytest.approx([alpha + 4 * alpha, alpha - 0.5 * alpha])
    layer.scaled = True
    alpha = math.tanh(0.3 / math.sqrt(2)) / 2
    assert layer(p, mask, q, mask)[0].tolist() == pytest.approx([alpha + 4 * alpha, alpha - 0.5 * alpha])
    assert layer(p, mask, q, 0 * mask)[0].tolist() == [0, 0]  # every attribute was cut


def test_equations_6_and_7_with_a_temperature():
    model, processor = tiny_model()
    model.config.temperature = 2.0
    seen = {}
    for name in ("filmed_network", "text_encoder", "coattention"):
        getattr(model, name).register_forward_hook(lambda _, __, output, name=name: seen.update({name: output}))
    output = model(**encode(processor, as_dicts(1)), labels=torch.tensor([1]))
    fusion = [*seen["filmed_network"][0], *seen["text_encoder"].last_hidden_state[0, 0], *seen["coattention"][0]]
    z = (sum(w * h for w, h in zip(model.classifier.weight[0], fusion, strict=True)) + model.classifier.bias).item() / 2
    probability = 1 / (1 + math.exp(-z))
    assert output.logits[0].tolist() == pytest.approx([0, z], abs=1e-6)
    assert output.logits.softmax(1)[0, 1].item() == pytest.approx(probability, abs=1e-6)
    assert output.loss.item() == pytest.approx(-math.log(probability), abs=1e-6)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_the_fast_gru_has_the_values_and_gradients_of_torchs(bfloat16):
    torch.manual_seed(0)
    gru, inputs = nn.GRU(3, 7, batch_first=True), torch.randn(5, 6, 3, requires_grad=True)
    lengths, direction = torch.tensor([2, 6, 1, 4, 2]), torch.randn(5, 7)
    plain = gru(inputs)[0][torch.arange(5), lengths - 1]
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        fast = last_gru_state(gru, inputs, lengths)
    tolerance = {"atol": 0.03, "rtol": 0.03} if bfloat16 else {}
    close(fast, plain, **tolerance)
    gradients = [torch.autograd.grad(state, [inputs, *gru.parameters()], direction) for state in (fast, plain)]
    close(*gradients, **tolerance)


@pytest.mark.parametrize("layer_type", ["basic", "bottleneck"])
def test_the_folded_trunk_has_the_values_and_gradients_of_the_resnet_in_eval_mode(layer_type):
    torch.manual_seed(0)
    resnet = ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[2, 2], layer_type=layer_type))
    for norm in (module for module in resnet.double().eval().modules() if isinstance(module, nn.BatchNorm2d)):
        for tensor in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
            tensor.uniform_(0.2, 1.2)
    pixels = torch.randn(2, 3, 32, 32).double()
    fast, plain = get_family(resnet.config).features(resnet, 4, pixels, pool=False)[0], resnet(pixels).last_hidden_state
    close(fast, plain)
    close(*[torch.autograd.grad(grid.square().sum(), list(resnet.parameters())) for grid in (fast, plain)])
