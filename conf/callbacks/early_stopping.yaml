early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: validation_loss
  patience: 3
