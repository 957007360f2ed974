# Whether the four baselines that fuse text and image learn the synthetic scenes, where neither tells alone.
title: Baselines on the demo
flags: {dataset: demo, augment: false, eval_strategy: "no", save_strategy: "no", train_sampling_strategy: random, vision_learning_rate: 1.0e-3}
rows:
  - name: HFM
    baseline: hfm
    flags: &words {head_learning_rate: 3.0e-3, freeze_vision: true, per_device_train_batch_size: 32}
  - {name: D&R Net, baseline: dr_net, flags: *words}
  - {name: IIMI-MMSD, baseline: iimi, flags: {head_learning_rate: 5.0e-4, learning_rate: 3.0e-3, num_train_epochs: 12}}
  - {name: Bridge-RoBERTa, baseline: bridge, flags: {head_learning_rate: 1.0e-3, per_device_train_batch_size: 32, num_train_epochs: 6}}
