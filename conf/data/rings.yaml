_target_: lvcnet.datasets.sources.make_rings
r1: 10.0
r2: 14.0
rows_per_class: 250
seed: ${seed}
