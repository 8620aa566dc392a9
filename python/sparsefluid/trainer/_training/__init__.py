"""What every training job has, whatever its task: options, the loop, resuming and saving."""
