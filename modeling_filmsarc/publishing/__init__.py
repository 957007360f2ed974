"""Publishing checkpoints, Spaces and datasets on the Hugging Face Hub."""
