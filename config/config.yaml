# The default study. It includes the paper's Fig. 2 (p = 256, n = 1152, beta = 0.5, gamma = 1e-3)
# and sample sizes large enough for Maurer's bounds to fall below 1/2.
name: default
data:
  model: gaussian
  mean_norm: 2.0
  shares: [[8, 8], [1, 1]]
grid:
  p: [16, 64, 256]
  n: [288, 1152, 9216]
  beta: [0, 0.25, 0.5, 0.75, 0.95]
  lambda: {logspace: [-3, 3, 25]}
  gamma: [1e-6, 1e-3, 1]      # 1e-6 regularises strongly even at a small lambda
  seed: 40
focus: {p: 256, n: 1152, beta: 0.5, gamma: 1e-3}
