# Three similar tasks and a fourth that is similar, unrelated or opposed. Does the fourth cause
# negative transfer?
name: outlier-task
data:
  model: gaussian
  mean_norm: 1.5
  decay: 0.3
grid:
  p: 100
  n_0: 40
  n_1: 40
  n_2: 40
  n_3: 120
  scenario:
    alike:
      similarity: [[1, 0.9, 0.9, 0.9], [0.9, 1, 0.9, 0.9], [0.9, 0.9, 1, 0.9], [0.9, 0.9, 0.9, 1]]
    unrelated:
      similarity: [[1, 0.9, 0.9, 0], [0.9, 1, 0.9, 0], [0.9, 0.9, 1, 0], [0, 0, 0, 1]]
    opposed:
      similarity: [[1, 0.9, 0.9, -0.9], [0.9, 1, 0.9, -0.9], [0.9, 0.9, 1, -0.9], [-0.9, -0.9, -0.9, 1]]
  lambda: {logspace: [-3, 3, 13]}
  gamma: [0.01, 1]
  seed: 60
bounds: false
focus: {task: 0}
