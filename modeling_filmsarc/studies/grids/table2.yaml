# The published figures are from table 2 of Gupta et al. (arXiv 2110.00416).
title: The paper's table 2, baselines
flags: {dataset: mmsd}
rows:
  - {name: ResNet, baseline: resnet, published: {f1: 0.6513, accuracy: 0.6476}, flags: {vision_learning_rate: 1.0e-5}}
  - name: Text CNN
    baseline: cnn
    published: {f1: 0.7532, accuracy: 0.8003}
    flags: &words {head_learning_rate: 1.0e-3, num_train_epochs: 5, bf16: false}
  - {name: MIARN, baseline: miarn, published: {f1: 0.7736, accuracy: 0.8248}, flags: *words}
  - name: RoBERTa on the text alone
    flags: {without: [film, coattention], text_layers: all, learning_rate: 2.0e-5, num_train_epochs: 3}
  - name: HFM
    baseline: hfm
    published: {f1: 0.8018, accuracy: 0.8344}
    flags: &frozen {head_learning_rate: 1.0e-3, num_train_epochs: 5, freeze_vision: true}
  - {name: D&R Net, baseline: dr_net, published: {f1: 0.8060, accuracy: 0.8402}, flags: *frozen}
  - name: Res-BERT
    baseline: res_bert
    published: {f1: 0.8157, accuracy: 0.8480}
    flags: &bert {text_model: google-bert/bert-base-uncased, text_layers: all, learning_rate: 2.0e-5, num_train_epochs: 3}
  - {name: IIMI-MMSD, baseline: iimi, published: {f1: 0.8292, accuracy: 0.8605}, flags: *bert}
  - name: Bridge-RoBERTa
    baseline: bridge
    published: {f1: 0.8605, accuracy: 0.8851}
    flags: {text_layers: all, learning_rate: 2.0e-5, num_train_epochs: 3}
  - {name: The paper's model}
  - {name: The paper's model with the leak, published: {f1: 0.9219, accuracy: 0.9366}, flags: {text_cleaning: leaky}}
