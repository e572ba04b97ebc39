defaults:
  - no_run_directory
  - _self_

model_path: ???
output: model.onnx
precision: null  # float or int8. null is int8 for a model fitted with max_bytes, else float.
input: null  # for int8: a table on which to measure the agreement with predict

hydra:
  help:
    template: |
      Export a model as ONNX (output=NAME.onnx), or as C source and a header (output=NAME.c).
      Both take raw rows, and return a label, probabilities and an accepted flag per row.
      precision=int8 writes C for microcontrollers, with integer inputs and no floating point.

      Examples:
        lvcnet-export model_path=RUN_DIR/model.safetensors output=model.onnx
        lvcnet-export model_path=RUN_DIR/model.safetensors output=model.c
        lvcnet-export model_path=RUN_DIR/model.safetensors output=model.c precision=int8

      Settings:

      $CONFIG
