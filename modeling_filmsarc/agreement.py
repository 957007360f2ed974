"""How well SigLIP's or CLIP's embeddings of the picture and of the text agree. The paper has no such view."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

MEMORY = 100  # batches


class Agreement(nn.Module):
    """The product of the two centred embeddings, dimension by dimension, and its sum, which is their cosine."""

    centres: Tensor  # (2, 1, size): the mean picture and the mean text of training
    batches: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(2, 1, size))
        self.register_buffer("batches", torch.zeros((), dtype=torch.long))

    def forward(self, picture: Tensor, text: Tensor) -> Tensor:
        pair = normalize(torch.stack([picture.float(), text.float()]), dim=2)  # (2, batch, size)
        if self.training:
            # Unlike batch norm, training too subtracts the running mean: that of one batch would be noise.
            self.batches += 1
            self.centres += (pair.detach().mean(dim=1, keepdim=True) - self.centres) / self.batches.clamp(max=MEMORY)
        picture, text = normalize(pair - self.centres, dim=2)
        size = picture.shape[1]
        # The cosine is by far the best single feature. Its larger scale lets a few steps learn its weight.
        return torch.cat([picture * text * size**0.5, (picture * text).sum(dim=1, keepdim=True) * size], dim=1)
