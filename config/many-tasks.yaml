# Maurer's claim that the benefit of multi-task learning grows with the number of related tasks.
# Each task has from 1 to 256 samples per dimension.
name: many-tasks
data:
  model: gaussian
grid:
  p: 16
  tasks: [1, 2, 4, 8, 16, 32, 64, 128]
  n_per_task: [16, 64, 256, 1024, 4096]
  beta: [0, 0.99]
  lambda: [0.01, 1, 100, 1000]
  gamma: 1e-3
  seed: 10
bounds: {rademacher: 16}
focus: {n_per_task: 256, beta: 0.99}
