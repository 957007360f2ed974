"""Importing this makes the model known to transformers' Auto classes and to `pipeline`."""

from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoProcessor
from transformers.pipelines import PIPELINE_REGISTRY

from ..configuration_filmsarc import TASK, FilmSarcConfig
from ..modeling_filmsarc import FilmSarcModel
from ..pipeline_filmsarc import FilmSarcPipeline
from ..processing_filmsarc import FilmSarcProcessor

AutoConfig.register(FilmSarcConfig.model_type, FilmSarcConfig)
AutoModel.register(FilmSarcConfig, FilmSarcModel)
AutoModelForSequenceClassification.register(FilmSarcConfig, FilmSarcModel)
AutoProcessor.register(FilmSarcConfig, FilmSarcProcessor)
PIPELINE_REGISTRY.register_pipeline(TASK, pipeline_class=FilmSarcPipeline, pt_model=AutoModel, type="multimodal")
