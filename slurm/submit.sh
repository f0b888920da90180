#!/bin/bash
# Submit Snakemake itself as a job, for sites that kill long processes on login nodes:
#   slurm/submit.sh [TARGET and other snakemake arguments]
# Run it from the project folder, with the environment active. Before its time limit, that job
# hands over to a successor, which adopts the study's jobs.
set -euo pipefail

# Queue this script as the controlling job. It takes any further options for sbatch.
queue_controller() {
    local site name=${arguments[0]:-}
    mapfile -t site <<<"$SFP_CONTROLLER_OPTIONS"
    [[ $name =~ ^[[:alnum:]_][[:alnum:]_.-]*$ ]] || name=all
    mkdir -p results/logs
    timeout 60 sbatch --job-name="$name:snakemake" --cpus-per-task=2 --mem=8G --requeue \
        --output=results/logs/snakemake-%j.log --open-mode=append --export=ALL \
        "${site[@]}" "$@" "$SFP_SUBMIT_SCRIPT" --inside "${arguments[@]}"
}

# On the login node. A bad config, a lock or a dead address fails here, and not in the queue.
submit() {
    config=$(mktemp) # gets the config, with --config and --configfile applied
    trap 'rm -f "$config"' EXIT
    SFP_COPY_CONFIG_TO=$config SFP_ONLY_FETCH=1 snakemake "${arguments[@]}" --profile slurm
    SFP_CONTROLLER_OPTIONS=$(sfp job site "$config")
    SFP_SUBMIT_SCRIPT=$(realpath "$0") # in the job, $0 is a copy that Slurm deletes
    export SFP_CONTROLLER_OPTIONS SFP_SUBMIT_SCRIPT
    until said=$(queue_controller 2>&1); do
        if ! [[ $said =~ (Max|Grp)[A-Za-z]*Submit|temporarily ]]; then
            echo "${said:-sbatch did not answer. See squeue before you submit again.}" >&2
            exit 1
        fi
        [ -n "${is_waiting:-}" ] || echo "The queue is full. Waiting for a place in it." >&2
        is_waiting=1
        sleep 15
    done
    echo "$said"
}

# Asked politely, Snakemake would cancel its jobs or wait for them. They are to run on.
stop_snakemake() {
    kill -KILL -- "-$snakemake" 2>/dev/null || true
    wait "$snakemake" 2>/dev/null || true
    rm -rf .snakemake/locks
}

hand_over() {
    trap '' USR1
    stop_snakemake
    echo "The time limit is near. A successor takes over, and the study's jobs run on."
    # A successor needs a place in the queue. Where there is none, this job keeps its own.
    queue_controller --dependency="afterany:$job" || scontrol requeue "$job"
    exit
}

# In the controlling job.
control() {
    job=${SLURM_JOB_ID:-}
    if [ "${SLURM_RESTART_COUNT:-0}" -gt 0 ]; then # its node may have failed, and left the lock
        rm -rf .snakemake/locks
    fi
    # The jobs that are submitted from here must not inherit this job's allocation.
    for name in $(compgen -e SLURM_); do
        [ "$name" = SLURM_CONF ] || unset "$name"
    done
    set -m # Snakemake and its local jobs get a process group, so that they can be ended together
    snakemake "${arguments[@]}" --profile slurm </dev/null &
    snakemake=$!
    set +m
    trap hand_over USR1
    trap 'stop_snakemake; exit 143' TERM
    wait "$snakemake"
}

if [ "${1:-}" = --inside ]; then
    arguments=("${@:2}")
    control
else
    arguments=("$@")
    submit
fi
