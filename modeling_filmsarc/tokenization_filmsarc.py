"""The tokenizer behind `AutoTokenizer`, for scoring plain texts without the processor."""

from functools import cached_property
from typing import Any

from transformers import BatchEncoding, TokenizersBackend

from .encoding import Preprocessor
from .errors import ArgumentError
from .post import Post

# The processor's settings that decide `input_ids`. They are saved in tokenizer_config.json too.
TEXT_SETTINGS = (
    *("text_cleaning", "cleaning_version", "normalize_text", "reads_context"),
    *("max_tokens", "max_context_tokens", "passage_tokens"),
)


class FilmSarcTokenizer(TokenizersBackend):
    """Cleans, splits and tokenizes texts as `FilmSarcProcessor` does. `text_pair` is the context.

    With `add_special_tokens=False`, it is the backbone's plain tokenizer.
    """

    model_input_names = ["input_ids", "attention_mask"]

    @cached_property
    def preprocessor(self) -> Preprocessor:
        return Preprocessor(self, **self.init_kwargs["text_settings"])

    def _encode_plus(self, text: Any, text_pair: Any = None, add_special_tokens: bool = True, **kwargs: Any) -> Any:  # type: ignore[override]
        if not add_special_tokens:
            return super()._encode_plus(text, text_pair, add_special_tokens, **kwargs)
        for name in ("is_split_into_words", "return_overflowing_tokens", "return_offsets_mapping", "stride"):
            if kwargs.get(name):
                raise ArgumentError(f"This tokenizer cleans its texts, so `{name}` needs `add_special_tokens=False`.")
        is_batch = not isinstance(text, str)
        texts = text if is_batch else [text]
        contexts = (text_pair or [None] * len(texts)) if is_batch else [text_pair]
        # `truncation=True` alone asks for what the model can read, and it reads a long text in passages.
        max_length = kwargs.get("max_length")
        is_limited = kwargs["truncation_strategy"] != "do_not_truncate" and max_length != self.model_max_length

        rows = []
        for own, context in zip(texts, contexts, strict=True):
            post = self.preprocessor.normalize(Post.from_fields({"text": own, "context": context}))
            passages = [post.text[start:end] for start, end in self.preprocessor.split_text(post.text)]
            rows.append(self.preprocessor.encode_passages(passages, post.context, max_length if is_limited else None))
        options = {name: kwargs.get(name) for name in ("pad_to_multiple_of", "return_attention_mask")}
        length = max(max_length or 0, *map(len, rows))
        padded = self.pad({"input_ids": rows}, kwargs["padding_strategy"], length, verbose=False, **options)
        if is_batch or kwargs.get("return_tensors"):
            return BatchEncoding(dict(padded), tensor_type=kwargs.get("return_tensors"))
        return BatchEncoding({name: values[0] for name, values in padded.items()})
