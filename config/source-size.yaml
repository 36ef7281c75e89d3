# The error of a target task with 40 samples, by source sample size: figures/other_axes.pdf.
name: source-size
data:
  model: gaussian
  beta: 0.9
  mean_norm: 1.5
grid:
  p: 100
  n_0: {logspace: [1, 3.5, 8]}   # the source; the target's samples are the same at every size
  n_1: 40
  lambda: {logspace: [-3, 3, 13]}
  gamma: [1e-3, 1]
  seed: 60
bounds: false
focus: {task: 1}
