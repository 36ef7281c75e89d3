# How much to down-weight a source task whose training labels are noisy. gamma_scale_0 is the weight
# of the source's loss. In figures/transfer.pdf, its best value falls as the noise rate rises.
name: noisy-source
data:
  model: gaussian
  beta: 0.95
  mean_norm: 1.5
grid:
  p: 100
  n_0: 400
  n_1: 60
  scenario:
    clean: {label_noise: [0, 0]}
    15% flipped: {label_noise: [0.15, 0]}
    25% flipped: {label_noise: [0.25, 0]}
    35% flipped: {label_noise: [0.35, 0]}
  gamma_scale_0: {logspace: [-2, 0, 9]}
  lambda: 100
  gamma: 1
  seed: 60
bounds: false
refined: false   # the finite-size correction covers neither scales nor label noise
focus: {task: 1, scenario: 25% flipped}
