defaults:
  - data: ripley
  - paper: ???
  - _self_
  - experiment: null
  - override hydra/launcher: joblib
  - override hydra/job_logging: disabled

full: false  # use the papers' complete grids instead of the reduced ones
out: reproductions/${name}
seed: 0
# Paths of the proxy datasets for Table 1 of Tenmoto et al., with the label in the last column.
letter: null       # the UCI letter data, with at least 200 rows per letter
vowels: null       # Peterson and Barney's vowels, in X-SAMPA
vowels_test: null  # held-out speakers; defaults to `vowels` with .train. replaced by .test.

hydra:
  mode: MULTIRUN
  sweep:
    dir: ${out}
    subdir: jobs/${hydra.job.num}
  callbacks:
    results:
      _target_: reproduction.job.Results
