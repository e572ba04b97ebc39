# @package _global_
# Mora-Jimenez et al., Table 1: Diabetes, with one 60/40 train/test split per seed.
defaults:
  - override /data: pima
