# The published figures are from table 3 of Gupta et al. (arXiv 2110.00416). Their RoBERTa rows had the leak open.
title: The paper's table 3, ablations
flags: {dataset: mmsd}
rows:
  - {name: Without FiLM, published: {f1: 0.6217, accuracy: 0.6660}, flags: {without: [film]}}
  - {name: Without co-attention, published: {f1: 0.7607, accuracy: 0.8029}, flags: {without: [coattention]}}
  - {name: Without CLS, published: {f1: 0.7638, accuracy: 0.8003}, flags: {without: [cls]}}
  - {name: FiLM-ELECTRA, published: {f1: 0.7683, accuracy: 0.8013}, flags: {text_model: google/electra-base-discriminator}}
  - {name: FiLM-BERT, published: {f1: 0.7727, accuracy: 0.8026}, flags: {text_model: google-bert/bert-base-uncased}}
  - {name: The paper's model, published: {f1: 0.9219, accuracy: 0.9366}}
