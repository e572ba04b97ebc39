_target_: lvcnet.datasets.sources.load_digits
test_fraction: 0.3
