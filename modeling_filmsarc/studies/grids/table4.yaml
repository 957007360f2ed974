# The published figures are from table 4 of Gupta et al. (arXiv 2110.00416). They had the leak open.
title: The paper's table 4, layers
flags: {dataset: mmsd}
rows:
  - {name: 12 layers, published: {f1: 0.8365, accuracy: 0.8679}, flags: {text_layers: 12}}
  - {name: 5 layers, published: {f1: 0.8434, accuracy: 0.8711}, flags: {text_layers: 5}}
  - {name: 2 layers, published: {f1: 0.9215, accuracy: 0.9363}, flags: {text_layers: 2}}
  - {name: 1 layer, published: {f1: 0.9219, accuracy: 0.9366}, flags: {text_layers: 1}}
