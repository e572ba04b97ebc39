checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  monitor: validation_loss
