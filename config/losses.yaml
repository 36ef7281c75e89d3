# The squared, logistic and hinge losses under the same penalty, each with its own asymptotic theory.
# At small lambda, the squared loss is far worse on task 1, which has as many samples as features:
# figures/theories.pdf.
name: losses
data:
  model: gaussian
  beta: 0.8
  mean_norm: 1.5
grid:
  p: 48
  n_0: 192
  n_1: 48
  lambda: &lambda {logspace: [-1, 3, 9]}
  gamma: 100
  seed: 30
threshold: zero   # as the other two learners decide
learners:
  logistic: {use: multitask_logistic, grid: {lam: *lambda, gamma: [100]}}
  hinge: {use: multitask_svm, grid: {lam: *lambda, gamma: [100]}}
bounds: false
focus: {task: 1}
