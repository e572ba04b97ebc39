# @package _global_
# Tenmoto et al., Table 1 (b), on a proxy dataset for ETL-WD-I.
defaults:
  - override /data: file

data:
  _target_: lvcnet.datasets.proxy_datasets.load_vowels
  path: ${oc.select:vowels,null}
  test_path: ${oc.select:vowels_test,null}
  seed: ${seed}
