defaults:
  - auto
  - _self_

# ddp_spawn also works in a multirun. For several nodes, use strategy=ddp with torchrun or SLURM.
strategy: ddp_spawn
devices: 2
num_nodes: 1
