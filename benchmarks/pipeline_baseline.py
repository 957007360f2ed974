"""What a user would run instead of filmsarc: `python pipeline_baseline.py MODEL TABLE BATCH_SIZE`.

The classifier is untrained, which does not change its time.
"""

import sys

import pandas as pd
import torch
from transformers import pipeline


def main(model: str, table: str, batch_size: str) -> None:
    classify = pipeline("text-classification", model=model, dtype=torch.float32)
    posts = pd.read_csv(table)
    answers = classify(posts.text.tolist(), batch_size=int(batch_size), truncation=True)
    posts.join(pd.DataFrame(answers)).to_csv(sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
