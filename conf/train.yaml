defaults:
  - model: slp_lvc
  - data: ripley
  - trainer: auto
  - logger: csv
  - callbacks: none
  - _self_
  - experiment: null
  - override hydra/job_logging: disabled

seed: 0
folds: null         # number of cross-validation folds; null disables cross-validation
metric: accuracy    # sweep objective: also balanced_accuracy, log_loss, roc_auc, average_precision
target_error: null  # maximum error rate on accepted rows, such as 0.02; other rows are rejected
class_weight: null  # balanced, or a mapping from class to weight, such as {bad:10}
threshold: null     # two classes only: minimum probability to predict `positive`, such as 0.1
positive: null      # class for threshold and average precision; defaults to the minority class
costs: null         # minimize expected cost, {actual:{predicted:cost}}, such as {bad:{good:10}}
report: true        # write report.html
resume: null        # directory of a run to resume

hydra:
  job:
    name: train
  run:
    dir: ${if_resuming:${resume},.,outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}}
  output_subdir: null  # the run writes .hydra itself, after it has locked the directory
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  callbacks:
    sweeper:
      _target_: lvcnet.cli.sweep.SweeperSetup
    empty_folder:
      _target_: lvcnet.cli.output_directory.EmptyDirectoryCheck
    summary:
      _target_: lvcnet.cli.sweep.SweepSummary
  help:
    template: |
      Train a classifier, and write the model, its metrics and a report to a new directory.

      Examples:
        lvcnet-train model=slp_lvc data=file data.path=table.csv data.target=label
        lvcnet-train model=plc data=rings folds=5
        lvcnet-train -m model=slp_lvc,knn_lvc seed=0,1,2 hydra/launcher=joblib report=false
        lvcnet-train logger=tensorboard callbacks=early_stopping +trainer.gradient_clip_val=1
        lvcnet-train resume=RUN_DIR

      Config groups (group=option):
      $APP_CONFIG_GROUPS
      Settings (such as model.k=3). Add data=file or model=NAME to --help to list its settings:

      $CONFIG
      The model's settings:
      ${describe_settings:${model._target_}}
