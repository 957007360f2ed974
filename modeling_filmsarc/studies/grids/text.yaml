# What can be asked of the paper with no photos, on a CPU. The published figures are from Gupta et al.
# (arXiv 2110.00416); those beside HFM and the transformers are of their nearest model, which also had pixels.
title: MMSD without photos
flags: {dataset: mmsd, without: [film], attribute_layers: 1, learning_rate: 1.0e-4, num_train_epochs: 3}
rows:
  - name: Text CNN
    baseline: cnn
    published: {f1: 0.7532, accuracy: 0.8003}
    flags: &words {head_learning_rate: 1.0e-3, num_train_epochs: 5, bf16: false}
  - {name: MIARN, baseline: miarn, published: {f1: 0.7736, accuracy: 0.8248}, flags: *words}
  - name: MIARN with num
    baseline: miarn
    published: {f1: 0.7736, accuracy: 0.8248}
    flags: {<<: *words, text_cleaning: light}
  - {name: HFM without pixels, baseline: hfm_text, published: {f1: 0.8018, accuracy: 0.8344}, flags: *words}
  - name: IIMI-MMSD without pixels
    baseline: iimi_text
    published: {f1: 0.8292, accuracy: 0.8605}
    flags: {text_model: google-bert/bert-base-uncased}
  - {name: RoBERTa with the leak, published: {f1: 0.9219, accuracy: 0.9366}, flags: {text_cleaning: leaky}}
  - {name: RoBERTa}
  - name: BERT with the leak
    published: {f1: 0.7727, accuracy: 0.8026}
    flags: {text_model: google-bert/bert-base-uncased, text_cleaning: leaky}
  - {name: BERT, flags: {text_model: google-bert/bert-base-uncased}}
  - {name: RoBERTa with 2 layers, published: {f1: 0.9215, accuracy: 0.9363}, flags: {text_layers: 2}}
  - {name: RoBERTa without co-attention, published: {f1: 0.7607, accuracy: 0.8029}, flags: {without: [coattention]}}
