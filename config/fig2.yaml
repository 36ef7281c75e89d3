# Fig. 2 of Tiomoko, Louart and Couillet: figures/error.pdf.
name: fig2
data:
  model: gaussian
  mean_norm: 2.0
  shares: [[8, 8], [1, 1]]
grid:
  p: [256]
  n: [1152]
  beta: [0.5]
  lambda: {logspace: [-3, 3, 25]}
  gamma: [1e-3]
  seed: 100
