"""`filmsarc push`"""

from pathlib import Path

from ..publishing.push import Push, publish
from .flags import Parser, options_from


def main(argv: list[str]) -> int:
    parser = Parser("push", "Publish a checkpoint, or a folder from `filmsarc dataset`, to the Hugging Face Hub.")
    parser.add_argument("folder", type=Path, metavar="CHECKPOINT", help="A run's folder, a dataset's, or starter.")
    parser.add_argument("repo_id", metavar="REPO_ID", help="Such as your-name/sarcasm.")
    parser.add_argument("--dry_run", type=Path, metavar="DIR", help="Only stage and check the files, in this folder.")
    seen = parser.add_mutually_exclusive_group()
    seen.add_argument("--private", action="store_true", default=None, help="The default for a dataset.")
    seen.add_argument("--public", action="store_false", default=None, dest="private", help="The default for a model.")
    parser.add_argument("--revision", help="The branch to commit to. It is made if it is not there.")
    parser.add_argument("--space", metavar="SPACE_ID", help="Also publish a page to try the model on.")
    parser.add_argument("--license", help="The Hub's name for the weights' licence, such as apache-2.0.")
    parser.add_examples()
    for line in publish(options_from(parser.parse(argv), Push)):
        print(line)
    return 0
