# The LS-SVM against the built-in baselines and a scikit-learn classifier, on the same samples.
data:
  model: gaussian
  shares: [[8, 8], [1, 1]]
grid:
  p: 64
  n: 288
  beta: [0, 0.25, 0.5, 0.75, 1]
  lambda: {logspace: [-3, 3, 7]}
  gamma: [0.01, 1]
  seed: 40
learners:
  own ridge: {use: own_ridge}       # single-task baseline
  pooled ridge: {use: pooled_ridge} # one classifier for all tasks
  tuned: {use: tuned}               # the LS-SVM, tuned on the training data only
  logistic:
    use: sklearn.linear_model:LogisticRegression
    train_on: own                   # or pooled
    with: {max_iter: 500}           # fixed arguments
    grid: {alpha: {logspace: [-1, 3, 5]}}
metrics: [auc]
bounds: false
