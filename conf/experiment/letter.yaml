# @package _global_
# Tenmoto et al., Table 1 (a), on a proxy dataset for ETL-3.
defaults:
  - override /data: file

data:
  _target_: lvcnet.datasets.proxy_datasets.load_letter
  path: ${oc.select:letter,null}
  seed: ${seed}
