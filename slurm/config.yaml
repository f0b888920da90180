# The profile behind `snakemake --profile slurm`. Partition, account, QOS and GPU model are set
# under `cluster` in the project's config.yaml, not here.
executor: slurm
jobs: 100
local-cores: 2

# Each attempt resumes from the run's checkpoint, with more memory and time. Only what those or
# another node can cure is retried. Pre-emption and a full queue use up no retry.
retries: 3
slurm-requeue: true
rerun-incomplete: true
keep-going: true
latency-wait: 60

# Everything but the source cache, which Snakemake would keep in a home that may be read-only.
shared-fs-usage:
  - persistence
  - input-output
  - software-deployment
  - software-deployment-cache
  - sources
  - storage-local-copies

# The workflow polls with squeue, which needs no accounting database.
slurm-status-command: squeue
seconds-between-status-checks: 20

# For rules that name no resources, such as your own datasets.
default-resources:
  mem_mb: 4000 * attempt
  runtime: 60 * attempt
