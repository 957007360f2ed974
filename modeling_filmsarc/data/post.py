"""A post on its way from any source to a dataset, and the columns of that dataset."""

from dataclasses import dataclass, field

from datasets import ClassLabel, Features, Image, List, Value

from ..configuration_filmsarc import LABELS

SPLITS = ("train", "validation", "test")
FEATURES = Features(
    id=Value("string"),
    text=Value("string"),
    image=Image(),
    attributes=List(Value("string")),
    label=ClassLabel(names=list(LABELS)),
)


@dataclass
class Post:
    id: str
    where: str  # for messages, such as "train.csv, row 7"
    text: str = ""
    image: str | bytes | None = None  # a path, a URL or a file's content
    attributes: list[str] = field(default_factory=list)
    label: int | None = None
    box: list[int] | None = None
    split: str | None = None
    problem: str | None = None  # why the post cannot be used
