"""The Hydra configs, installed as `lvcnet.conf`."""
