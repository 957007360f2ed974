# The paper's table 4 without FiLM, at a size that suits a CPU. Without the decay, twelve layers diverge at this rate.
title: Layers of RoBERTa, without FiLM
flags: {dataset: mmsd, without: [film], attribute_layers: 1, learning_rate: 1.0e-4, layer_decay: 0.85, num_train_epochs: 1}
rows:
  - {name: 1 layer, published: {f1: 0.9219, accuracy: 0.9366}, flags: {text_layers: 1}}
  - {name: 5 layers, published: {f1: 0.8434, accuracy: 0.8711}, flags: {text_layers: 5}}
  - {name: 12 layers, published: {f1: 0.8365, accuracy: 0.8679}, flags: {text_layers: 12}}
