"""Co-attention between the text and the attribute words: equations 3 to 5 of Gupta et al.

As in the paper there is no softmax. Unlike its authors' notebook, padding is masked on both sides.

On the outputs of a full-depth RoBERTa, the paper's tanh saturates, and Q_att grows much larger than `[CLS]`.
With `scaled`, the scores are divided by the root of the hidden size, as in attention, and the sum becomes a mean.
"""

import torch
from torch import Tensor, nn


class CoAttention(nn.Module):
    def __init__(self, text_size: int, attribute_size: int, scaled: bool = False) -> None:
        super().__init__()
        self.scaled = scaled
        self.weight = nn.Parameter(torch.empty(text_size, attribute_size))

    def affinity(self, p: Tensor, q: Tensor) -> Tensor:
        """Equation 3: C = tanh(P W Qᵀ). Q is shorter than P, so it is multiplied by W first."""
        scores = p @ (q @ self.weight.T).mT
        return torch.tanh(scores / p.shape[-1] ** 0.5 if self.scaled else scores)

    def forward(self, p: Tensor, text_mask: Tensor, q: Tensor, attribute_mask: Tensor) -> Tensor:
        """Compute Q_att (batch, hidden) from P (batch, text tokens, hidden) and Q (batch, attribute tokens, hidden)."""
        # Equation 4: alpha is the maximum of C over the text's positions. Padding gets -1, the minimum of tanh.
        alpha = self.affinity(p, q).masked_fill(text_mask[:, :, None] == 0, -1).amax(dim=1)
        alpha = alpha.masked_fill(attribute_mask == 0, 0)
        if self.scaled:
            alpha = alpha / attribute_mask.sum(dim=1, keepdim=True).clamp(min=1)
        # Equation 5: Q_att = alpha Q.
        return (alpha[:, None, :] @ q).squeeze(1)
