_target_: lvcnet.datasets.sources.load_ripley
