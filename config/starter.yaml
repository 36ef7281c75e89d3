# Results go to results/<name>/. Without a `name` key, <name> is this file's name.
data:
  model: gaussian             # or sphere, student, network, mnist, file, or module:function
  mean_norm: 2.0
  shares: [[8, 8], [1, 1]]    # proportions of n: one row per task, one entry per class
grid:                         # an axis is a value, a list, a linspace or a logspace
  p: [64, 128]                # number of features
  n_over_p: 4.5               # or n, or n_per_task
  beta: [0, 0.5, 0.9]         # task similarity: the cosine between the tasks' means
  lambda: {logspace: [-3, 3, 13]}
  gamma: 1e-3
  seed: 20                    # seeds 0 to 19; a larger count computes only the new seeds
threshold: midpoint           # or zero
bounds: {delta: 0.05}         # or false
