# @package _global_
# Mora-Jimenez et al., Table 1: Ripley.
defaults:
  - override /data: ripley
