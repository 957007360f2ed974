# What the runs of `fast` share. recipes/README.md has the commands.
dataset_bias: true
as_writing: 0.08
context_dropout: 0.15
add_marks: 0.01
per_device_train_batch_size: 32
eval_strategy: "no"
save_strategy: "no"
# recipes/calibrate.py does this afterwards, in the int8 in which the model is run.
calibrate: false
max_eval_samples: 30
test: false
