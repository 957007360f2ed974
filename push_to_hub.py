"""`python push_to_hub.py CHECKPOINT REPO_ID [flags]`: the same as `filmsarc push`."""

import sys

from modeling_filmsarc.commands import main

if __name__ == "__main__":
    sys.exit(main(["push", *sys.argv[1:]]))
