# What each part of the siglip preset gives on the mismatch task, at a size that suits a CPU.
title: The siglip preset's parts
flags: {preset: siglip, text_layers: 1, num_train_epochs: 1, metric_for_best_model: auc}
rows:
  - {name: All parts}
  - {name: FiLM alone, flags: {agreement: false}}
  - {name: No image dropout, flags: {picture_dropout: 0}}
  - {name: A GRU for FiLM, flags: {film_generator: gru, gru_size: 512, word_vectors: none}}
  - {name: Two encoders, flags: {attribute_layers: 1}}
