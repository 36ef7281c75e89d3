# Needs the `slurm` extra. Add an account or partition with, for example,
#   --default-resources slurm_account=my_account slurm_partition=short
executor: slurm
jobs: 50
latency-wait: 60
# Every cluster has squeue. mtlsim/workflow/slurm.py asks sacct about jobs that squeue has purged.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 30
seconds-between-status-checks: 5
