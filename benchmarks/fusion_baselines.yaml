# The four baselines that read pixels, on the mismatch task, at a size that suits a CPU. This tests fusion, not sarcasm.
title: Baselines on the mismatch task
flags: {preset: paper, freeze_vision: true, word_vectors: none, num_train_epochs: 2, learning_rate: 1.0e-4, metric_for_best_model: auc}
rows:
  - {name: HFM, baseline: hfm, flags: &words {head_learning_rate: 1.0e-3}}
  - {name: D&R Net, baseline: dr_net, flags: *words}
  - {name: IIMI-MMSD, baseline: iimi, flags: {text_model: google-bert/bert-base-uncased}}
  - {name: Bridge-RoBERTa, baseline: bridge}
