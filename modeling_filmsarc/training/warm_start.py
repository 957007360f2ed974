"""Starting a new model as the best classifier of SigLIP's cosine alone.

On a few hundred posts, the other branches would learn every label by heart before gradient steps had found the
cosine's weight. This is the order of Kumar et al. (2022): first a linear probe, then fine-tuning.
"""

import torch
from torch import Tensor

from ..modeling_filmsarc import FilmSarcModel

MAX_POSTS = 1024  # enough for two means and a spread


@torch.no_grad()
def start_from_cosine(model: FilmSarcModel, pictures: Tensor, captions: Tensor, labels: Tensor) -> None:
    """Set the classifier by linear discriminant analysis, which stays finite when the labels separate."""
    if len(labels.unique()) < 2:
        return
    cosines = model.agreement.train()(pictures, captions)[:, -1]  # this also sets its centres
    means = torch.stack([cosines[labels == label].mean() for label in (0, 1)])
    # One more post at the overall spread, so that a handful of posts cannot make it certain.
    variance = ((cosines - means[labels]).square().sum() + cosines.var()) / (len(labels) + 1)
    weight = (means[1] - means[0]) / variance.clamp(min=1e-6)
    model.classifier.weight.zero_()[0, -1] = weight
    model.classifier.bias[0] = labels.float().mean().logit() - weight * means.mean()
