{}  # add a callback with +callbacks.NAME={_target_:...}
