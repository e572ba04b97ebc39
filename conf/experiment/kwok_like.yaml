# @package _global_
# Mora-Jimenez et al., Table 1: a synthetic proxy for Kwok's problem.
defaults:
  - override /data: kwok_like
