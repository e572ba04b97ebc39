# @package _global_
# Figure 2 and Table 1 of Tenmoto et al.
defaults:
  - /model@methods.MDL: plc_paper
  - /model@methods.fixed: plc_paper
  - /model@methods.previous: park_sklansky
  - _self_

name: plc
write: reproduction.tenmoto:write
methods:
  # These methods use validation rows only for calibration, which the results do not depend on.
  MDL: {validation_fraction: 0.0}
  fixed: {validation_fraction: 0.0, max_local_error: 0.1}
  previous: {validation_fraction: 0.0}
grids:
  ring_gap:
    vary: {data.r2: [10, 11, 12, 13, 14, 15, 16, 17]}
  ring_rows:  # floor(10^k) rows per class, for k = 1, 1.1, ..., 3.4
    vary:
      data.rows_per_class: [10, 12, 15, 19, 25, 31, 39, 50, 63, 79, 100, 125, 158, 199, 251, 316,
        398, 501, 630, 794, 1000, 1258, 1584, 1995, 2511]
    part:
      data.rows_per_class: [10, 19, 39, 79, 158, 316, 630, 1258, 2511]

hydra:
  sweeper:
    params:
      experiment: letter,vowels,ring_gap,ring_rows
      seed: range(10)
