# Convergence of the simulation to the theory, up to sizes whose data would not fit in memory.
name: convergence
data:
  model: gaussian
  beta: 0.5
  shares: [[8, 8], [1, 1]]
grid:
  p: [32, 64, 128, 256, 512, 1024, 1e4, 1e5, 1e6]
  n_over_p: 4.5
  lambda: [0.01, 0.1, 1]
  gamma: 1e-3
  seed: {precision: 1e-4, most: 20000}
sampler: implicit
focus: {lambda: 0.1}
