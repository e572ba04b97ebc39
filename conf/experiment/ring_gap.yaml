# @package _global_
# Tenmoto et al., Figure 2 (a).
defaults:
  - override /data: rings
