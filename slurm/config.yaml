# The profile behind `snakemake --profile slurm`. Partition, account, QOS and GPU model are set
# under `cluster` in the project's config.yaml, not here.
executor: slurm
jobs: 100
local-cores: 2

# Each attempt resumes from the run's checkpoint, with more memory and time. Being pre-empted
# counts as none.
retries: 3
slurm-requeue: true
rerun-incomplete: true
keep-going: true
latency-wait: 60

# The workflow polls with squeue, which needs no accounting database.
slurm-status-command: squeue
seconds-between-status-checks: 20
slurm-init-seconds-before-status-checks: 20

# For rules that name no resources, such as your own datasets.
default-resources:
  mem_mb: 4000 * attempt
  runtime: 60 * attempt
