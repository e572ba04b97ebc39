defaults:
  - no_run_directory
  - _self_

model_path: ???
input: ???
output: predictions.csv
keep: []  # input columns to copy to the output, in addition to the identifier columns
reasons: 0  # number of top-attribution columns to report per prediction, with their values
target_class: null  # the class that the reasons raise. null is each row's predicted class.
# The decision rule. null uses the value that the model was trained with.
target_error: null
threshold: null
positive: null
costs: null
encoding: utf-8
quotes: true
# null detects the value from the input, and falls back to that of the training file.
format: null
separator: null
header: null
sheet: null
decimal: null
dayfirst: null

hydra:
  help:
    template: |
      Write a prediction, a confidence and an accepted flag for every row of a table.

      Examples:
        lvcnet-predict model_path=RUN_DIR/model.safetensors input=new.csv output=out.csv reasons=3
        lvcnet-predict model_path=RUN_DIR/model.safetensors input=new.xlsx target_error=0.02 keep=[name]

      Settings:

      $CONFIG
