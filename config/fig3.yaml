# Fig. 3 of Tiomoko, Louart and Couillet: figures/transfer.pdf. The paper states no gamma.
# MNIST is downloaded once. Offline, add `path: <directory of IDX files>` under `data`.
name: fig3
data:
  model: mnist
  target: 1v4
  noise: 1.0
  shares: [[1, 1], [9, 9]]
grid:
  source: [1v4, 7v9, 3v8]
  n: 1000
  lambda: {logspace: [-3, 3, 13]}
  gamma: [1e-3, 1]            # 1e-3 regularises a single or weakly coupled target strongly
  seed: 50
focus: {gamma: 1}
