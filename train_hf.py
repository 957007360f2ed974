"""`accelerate launch train_hf.py [flags]`: the same as `filmsarc train`, on one or many devices."""

import sys

from modeling_filmsarc.commands import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
