_target_: lvcnet.datasets.sources.make_kwok_like
seed: ${seed}
