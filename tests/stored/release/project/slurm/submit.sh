#!/bin/bash
# Submit Snakemake itself as a job, for sites that kill long processes on login nodes:
#   slurm/submit.sh [TARGET and other snakemake arguments]
# Run it from the project folder, with the environment active.
set -euo pipefail

if [ "${1:-}" = --inside ]; then
    shift
    # The jobs that Snakemake submits must not inherit this job's allocation.
    for name in $(compgen -e SLURM_); do
        [ "$name" = SLURM_CONF ] || unset "$name"
    done
    exec snakemake "$@" --profile slurm
fi

# A bad config fails here, not in the queue. The copy has --config and --configfile applied.
config=$(mktemp)
trap 'rm -f "$config"' EXIT
SFP_COPY_CONFIG_TO=$config snakemake "$@" --profile slurm --dry-run --quiet all
site=$(sfp job site "$config")
mapfile -t site <<<"$site"
mkdir -p results/logs
sbatch --job-name=snakemake --cpus-per-task=2 --mem=8G --output=results/logs/snakemake-%j.log \
    "${site[@]}" "$0" --inside "$@"
