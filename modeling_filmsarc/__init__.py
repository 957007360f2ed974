"""Tells whether a post, a text with a picture, is sarcastic. Importing this registers it with transformers."""

from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoProcessor
from transformers.pipelines import PIPELINE_REGISTRY

from .analysis.explain import explain
from .configuration_filmsarc import TASK, FilmSarcConfig
from .data.posts import load_posts
from .modeling_filmsarc import FilmSarcModel
from .pipeline_filmsarc import FilmSarcPipeline
from .processing_filmsarc import FilmSarcProcessor
from .training.trainer import FilmSarcTrainer

__version__ = "0.1.0"
__all__ = [
    "FilmSarcConfig",
    "FilmSarcModel",
    "FilmSarcPipeline",
    "FilmSarcProcessor",
    "FilmSarcTrainer",
    "explain",
    "load_posts",
]

AutoConfig.register(FilmSarcConfig.model_type, FilmSarcConfig)
AutoModel.register(FilmSarcConfig, FilmSarcModel)
AutoModelForSequenceClassification.register(FilmSarcConfig, FilmSarcModel)
AutoProcessor.register(FilmSarcConfig, FilmSarcProcessor)
PIPELINE_REGISTRY.register_pipeline(TASK, pipeline_class=FilmSarcPipeline, pt_model=AutoModel, type="multimodal")
