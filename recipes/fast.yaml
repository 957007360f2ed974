# What the two stages of the training of `fast` share. recipes/README.md has the commands, with each stage's tables.
preset: starter
text_model: distilbert/distilroberta-base@fb53ab8802853c8e4fbdbcd0529f21fc6f459b2b
vision_model: google/siglip-base-patch16-224@7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed
reads_context: true
passage_tokens: 96
dataset_bias: true
as_writing: 0.08
picture_dropout: 0.15
context_dropout: 0.15
add_marks: 0.01
lora_rank: 64
learning_rate: 2.0e-4
head_learning_rate: 1.0e-4
per_device_train_batch_size: 32
eval_strategy: "no"
save_strategy: "no"
# recipes/calibrate.py does this afterwards, in the int8 in which the model is run.
calibrate: false
max_eval_samples: 30
test: false
