_target_: lvcnet.datasets.sources.load_sonar
