"""Joining what the starter has learnt to its backbones from the Hub. The result is cached as an ordinary checkpoint."""

import logging
from copy import deepcopy
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers.initialization import no_init_weights

from filmsarc_command import __version__

from ..backbones import load_tokenizer, quiet
from ..configuration_filmsarc import FilmSarcConfig
from ..data.cache import cache_folder
from ..data.files import read_json, whole_folder
from ..errors import InputError, first_line
from ..modeling_filmsarc import FilmSarcModel
from ..processing_filmsarc import FilmSarcProcessor
from . import starter
from .starter import LEFT, PARTS, RIGHT, WEIGHTS, is_backbones

logger = logging.getLogger(__name__)


def assembled(config: FilmSarcConfig) -> Path:
    """The folder of the whole checkpoint. Only the first call needs the Hub."""
    folder = cache_folder("starter") / f"{__version__}-{starter.fingerprint()[:12]}"
    if not (folder / "config.json").is_file():
        parts = _join(config)
        with whole_folder(folder, yields_to_twin=True) as scratch, quiet():
            for part in parts:
                part.save_pretrained(scratch)
        logger.info("The starter is ready, in %s.", folder)
    return folder


@torch.no_grad()
def _join(config: FilmSarcConfig) -> tuple[FilmSarcModel, FilmSarcProcessor]:
    parts = read_json(starter.FILES / PARTS)
    backbones = parts["text_model"], parts["vision_model"]
    try:
        processor = FilmSarcProcessor(load_tokenizer(backbones[0]), **parts["processor"])
        with no_init_weights():
            model = FilmSarcModel(deepcopy(config))
        model.load_backbones(*backbones)
    except Exception as error:  # from the Hub's client, its HTTP library or transformers
        names = " and ".join(name.partition("@")[0] for name in backbones)
        raise InputError(
            f"The starter's first use downloads {names} (1.3 GB) from the Hugging Face Hub, and that failed. Check the "
            f"connection and try again. The cause: {first_line(error)[:200]}"
        ) from None
    learnt, state = load_file(starter.FILES / WEIGHTS), model.state_dict()
    for name, weight in state.items():
        if name + LEFT in learnt:
            weight += learnt[name + LEFT].float() @ learnt[name + RIGHT].float()
        elif not is_backbones(name):
            weight.copy_(learnt[name])
    return model, processor
