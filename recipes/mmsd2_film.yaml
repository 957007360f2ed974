# The starter with FiLM on all of MMSD2.0's images. It needs a GPU: `filmsarc study recipes/mmsd2_film.yaml --seeds 1`.
title: The starter with FiLM, on MMSD2.0
flags:
  dataset: mmsd2
  model_name_or_path: starter
  lora_rank: 16
  num_train_epochs: 3
  per_device_train_batch_size: 32
rows:
  - {name: With FiLM, flags: {with_film: true}}
  - {name: Without pixels}
  - {name: Multi-view CLIP, quoted: true, published: {accuracy: 0.856}}
  - {name: InterCLIP-MEP, quoted: true, published: {accuracy: 0.867}}
