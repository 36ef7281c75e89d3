# Real data with no download: which source digits give positive transfer to a small, noisy 3v8 task?
name: digits
data:
  model: digits
  target: 3v8
  noise: 0.5
  shares: [[1, 1], [6, 6]]
grid:
  source: [3v8, 9v8, 1v7, 8v3]
  n: 210
  lambda: {logspace: [-3, 3, 13]}
  gamma: [0.1, 10]
  seed: 40
optimal_labels: true
self_tuning: true
