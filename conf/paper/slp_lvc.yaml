# @package _global_
# Table 1 of Mora-Jimenez et al. A method is fitted once per point of its grid.
defaults:
  - /model@methods.MLP: mlp
  - /model@methods.MNN: mnn
  - /model@methods.SLP-LVC: slp_lvc_paper
  - /model@methods.combined: slp_lvc_paper
  - /model@methods.kNN-LVC: knn_lvc_paper
  - /model@methods.tuned: slp_lvc
  - _self_

name: slp_lvc
write: reproduction.mora_jimenez:write
methods:
  combined:
    mode: combined

# vary: every value is reported separately.
# choose: the values are selected by validation accuracy.
# part: a reduced grid, which replaces the values of the keys that it lists unless full=true.
grids:
  MLP:
    vary: {model.perceptrons: [2, 4, 6]}
  MNN:
    vary: ${..MLP.vary}
    choose:
      model.learning_rate: [1.0, 0.8, 0.6, 0.4, 0.2]
      model.activation: [tanh, linear]
  SLP-LVC:
    vary: ${..MLP.vary}
    choose:
      model.learning_rate: [0.001, 0.005, 0.01, 0.05, 0.1]
      model.mlp_epochs: [0, 5, 10, 20]
      model.centroids_per_class: [10, 15, 20]
      model.k: [2, 3, 4, 5]
    part:
      model.learning_rate: [0.001, 0.01, 0.1]
      model.mlp_epochs: [0, 10, 20]
      model.centroids_per_class: [10, 20]
      model.k: [3, 5]
  combined: ${.SLP-LVC}
  kNN-LVC:
    choose:
      model.centroids_per_class: [10, 15, 20]
      model.k: [2, 3, 4, 5]

hydra:
  sweeper:
    params:
      experiment: ripley,kwok_like,diabetes,sonar
      seed: range(10)
