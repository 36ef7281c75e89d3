# A source task with other coefficients and correlated features lowers the target's MSE while it is
# small, and raises it once it is large. In figures/error.pdf, transfer turns negative where task 1
# crosses its single-task baseline. figures/bias_variance.pdf shows why.
name: negative-transfer
data:
  model: regression
  beta: 0.6
  toeplitz: [0.5, 0]
grid:
  p: 50
  n_0: {logspace: [1, 3.5, 11]}   # the source; the target's samples are the same at every size
  n_1: 50
  lambda: 1000                    # the tasks share nearly all their weights, as if pooled
  gamma: 1.5
  seed: 200
focus: {task: 1}
