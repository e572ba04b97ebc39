# @package _global_
# Tenmoto et al., Figure 2 (b).
defaults:
  - override /data: rings

data:
  r2: 12
