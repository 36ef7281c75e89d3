# Multi-task ridge regression for a target task with fewer samples than features. Sharing lowers its
# variance and raises its bias (figures/bias_variance.pdf), so the best lambda grows with the
# similarity of the tasks (figures/transfer.pdf).
name: regression
data:
  model: regression
  noise_std: 0.5
grid:
  p: 64
  n_0: 256
  n_1: 48
  beta: [0, 0.5, 0.8, 0.95]
  lambda: {logspace: [-2, 3, 16]}
  gamma: 3
  seed: 100
metrics: [r2]
focus: {task: 1, beta: 0.8}
