# What the runs of the starter share. recipes/README.md has the commands.
model_name_or_path: starter
dataset:
  - runs/corpus/feeds.jsonl
  - runs/corpus/mmsd2.jsonl
  - runs/corpus/tweeteval.jsonl
  - runs/corpus/isarcasm.jsonl
  - runs/corpus/feed.jsonl
  - runs/corpus/ghosh.jsonl
  - runs/corpus/ptacek.jsonl
  - runs/corpus/sign.jsonl
  - runs/corpus/flute.jsonl
  - runs/corpus/iac.jsonl
  - runs/corpus/multipico.jsonl
  - runs/corpus/csc.jsonl
  - runs/corpus/sarc.jsonl
  - runs/corpus/figlang.jsonl
  - runs/corpus/posts.jsonl
  - runs/corpus/forms.jsonl
  - runs/corpus/replies.jsonl
  - runs/corpus/mentions.jsonl
  - runs/corpus/contrasts.jsonl
  - runs/corpus/joined.jsonl
dataset_bias: true
as_writing: 0.08
context_dropout: 0.15
add_marks: 0.01
lora_rank: 16
lora_layers: 12
head_learning_rate: 2.0e-4
per_device_train_batch_size: 16
eval_strategy: "no"
save_strategy: "no"
# recipes/calibrate.py does this afterwards, in the int8 in which the model is run.
calibrate: false
max_eval_samples: 30
test: false
