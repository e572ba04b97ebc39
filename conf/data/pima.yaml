_target_: lvcnet.datasets.sources.load_pima
test_fraction: 0.4
