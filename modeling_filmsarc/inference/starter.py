"""The starter: the trained model that comes with the package.

The package carries only what was learnt: each changed matrix as two thin factors, the heads and the tagger. On first
use they are joined to the backbones from the Hub, and the result is cached as an ordinary checkpoint.
"""

import logging
from copy import deepcopy
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers.initialization import no_init_weights

from filmsarc_command import __version__

from ..backbones import load_tokenizer
from ..configuration_filmsarc import FilmSarcConfig
from ..data.cache import cache_folder, digest
from ..data.files import read_json, whole_folder
from ..errors import InputError, first_line
from ..modeling_filmsarc import FilmSarcModel
from ..processing_filmsarc import FilmSarcProcessor

logger = logging.getLogger(__name__)

NAME = "starter"
FILES = Path(__file__).with_name("starter_files")
WEIGHTS, PARTS = "learnt.safetensors", "parts.json"
LEFT, RIGHT = ":left", ":right"  # after a matrix's name, the factors whose product is added to the backbone's


def is_backbones(weight_name: str) -> bool:
    return weight_name.split(".")[0].endswith("_encoder")


def assembled(config: FilmSarcConfig) -> Path:
    """The folder of the whole checkpoint. Only the first call needs the Hub."""
    content = b"".join((FILES / name).read_bytes() for name in (WEIGHTS, PARTS, "config.json"))
    folder = cache_folder("starter") / f"{__version__}-{digest(content)[:12]}"
    if not (folder / "config.json").is_file():
        parts = _join(config)
        with whole_folder(folder, yields_to_twin=True) as scratch:
            for part in parts:
                part.save_pretrained(scratch)
        logger.info("The starter is ready, in %s.", folder)
    return folder


@torch.no_grad()
def _join(config: FilmSarcConfig) -> tuple[FilmSarcModel, FilmSarcProcessor]:
    parts = read_json(FILES / PARTS)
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
    learnt, state = load_file(FILES / WEIGHTS), model.state_dict()
    for name, weight in state.items():
        if name + LEFT in learnt:
            weight += learnt[name + LEFT].float() @ learnt[name + RIGHT].float()
        elif not is_backbones(name):
            weight.copy_(learnt[name])
    return model, processor
