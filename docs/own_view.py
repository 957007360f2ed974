"""A view of your own, fed by a column of your own: `python docs/own_view.py TEXT_MODEL OUTPUT_DIR`.

The posts are made up. Their text says nothing, and a post is sarcastic when it has many likes.
"""

import sys

from torch import Tensor, nn

from modeling_filmsarc import FilmSarcConfig, FilmSarcModel, FilmSarcPipeline, FilmSarcProcessor, FilmSarcTrainer


class Likes(nn.Module):
    size = 16

    def __init__(self, config: FilmSarcConfig) -> None:
        super().__init__()
        self.layer = nn.Linear(1, self.size)

    def forward(self, text: tuple[Tensor, Tensor], extra_values: Tensor) -> Tensor:
        """`text` is P (batch, tokens, hidden) with its mask, and `extra_values` is (batch, columns)."""
        return self.layer(extra_values.log1p() - 4).tanh()


class ModelWithLikes(FilmSarcModel):
    extra_views = {"likes": Likes}


def main(text_model: str, folder: str) -> None:
    posts = [{"text": "What a day", "likes": 3 + 900 * (n % 2), "label": n % 2} for n in range(256)]
    processor = FilmSarcProcessor.from_backbones(
        text_model=text_model, without=["film", "coattention"], extra_columns=["likes"]
    )
    arguments = FilmSarcTrainer.arguments(folder, num_train_epochs=4, eval_strategy="no", save_strategy="no")
    model = ModelWithLikes.from_backbones(processor)
    trainer = FilmSarcTrainer(
        model, arguments, processing_class=processor, train_dataset=posts, head_learning_rate=0.01
    )
    trainer.train()
    trainer.save_model()

    detect = FilmSarcPipeline(
        ModelWithLikes.from_pretrained(folder), processor=FilmSarcProcessor.from_pretrained(folder)
    )
    print([answer["label"] for answer in detect([{"text": "What a day", "likes": likes} for likes in (2, 1000)])])


if __name__ == "__main__":
    main(*sys.argv[1:])
