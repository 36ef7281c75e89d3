# Tasks whose discriminant directions span only 2 of 16 features. The trace norm learns that
# subspace, so its lead over single-task learning grows with the number of tasks and shrinks with
# the samples per task: figures/learners.pdf. In figures/learner_trace-norm_bounds.pdf, the bounds
# for a shared preprocessor fall below the independent one as tasks are added.
name: shared-representation
data:
  model: gaussian
  rank: 2
grid:
  p: 16
  tasks: [2, 4, 8, 16, 32]
  n_per_task: [16, 64, 256]
  seed: 8
learners:
  single-task: {use: own_ridge}
  trace-norm: {use: trace_norm, grid: {alpha: [10, 30, 100, 300]}}
bounds: {learners: true}
focus: {task: mean, n_per_task: 64}
