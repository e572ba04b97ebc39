# Uses a CUDA GPU if one is available, else the CPU.
# Pass any other argument of lightning.Trainer as +trainer.NAME=VALUE.
accelerator: auto
devices: 1
max_epochs: null  # if set, overrides model.max_epochs
enable_progress_bar: true
