# @package _global_
# Mora-Jimenez et al., Table 1: Sonar, with its fixed train/test split.
defaults:
  - override /data: sonar
