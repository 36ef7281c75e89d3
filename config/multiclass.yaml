# Three classes of digits, with no download. Which source gives positive transfer to a small, noisy
# 1v4v7 task (figures/transfer.pdf), and which digit is the hardest (figures/class_errors.pdf, where
# the classes 0, 1 and 2 are the digits 1, 4 and 7)? The theory assumes Gaussian scores, and
# underestimates the small errors of the source task, which has no added noise.
name: multiclass
data:
  model: digits
  target: 1v4v7
  noise: 0.5
  shares: [[1, 1, 1], [6, 6, 6]]
grid:
  source: [1v4v7, 1v4v9, 3v6v8, 4v7v1]
  n: 210
  lambda: {logspace: [-3, 3, 13]}
  gamma: 1
  seed: 40
