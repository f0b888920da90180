# The profile behind `snakemake --profile slurm`. Partition, account, QOS and GPU model are set
# under `cluster` in the project's config.yaml, not here.
executor: slurm
jobs: 100
local-cores: 2

# Each attempt resumes from the run's checkpoint, with more memory and time.
retries: 3
slurm-requeue: true
rerun-incomplete: true
keep-going: true
latency-wait: 60

# sacct needs an accounting database, and hangs on a cancelled job. squeue forgets a job after
# MinJobAge (300 s by default), so polls must come more often than that.
slurm-status-command: squeue
seconds-between-status-checks: 20
slurm-init-seconds-before-status-checks: 20

# For rules that name no resources, such as your own datasets.
default-resources:
  mem_mb: 4000 * attempt
  runtime: 60 * attempt
