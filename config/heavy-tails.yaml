# Student-t noise violates the theorem's concentration assumption. The discrepancy between theory
# and simulation vanishes as df grows, but not as p grows.
name: heavy-tails
data:
  model: student
  beta: 0.5
  shares: [[8, 8], [1, 1]]
grid:
  p: [32, 64, 128, 256]
  n_over_p: 4.5
  df: [3, 5, 10, 30, 1000]
  lambda: {logspace: [-3, 3, 13]}
  gamma: 1
  seed: 100
bounds: false
focus: {df: 5}
