#!/bin/bash
# A one-node Slurm on loopback with two fake GPUs, for tests. Needs root and Debian's
# slurmctld, slurmd, slurm-client and munge.
#   slurm.sh up DIR; export SLURM_CONF=DIR/slurm.conf; ...; slurm.sh down DIR
# With DIR/limited first on PATH, sbatch refuses while SFP_TEST_MAX_JOBS (3) jobs are queued.
set -euo pipefail
home=$(realpath -m "$2")
host=$(hostname -s)
export SLURM_CONF=$home/slurm.conf

# Repeat a command until it succeeds, for at most 30 seconds.
until_ok() {
    local deadline=$((SECONDS + 30))
    until timeout 3 "$@" >/dev/null 2>&1; do
        if [ $SECONDS -ge $deadline ]; then
            echo "timeout: $*" >&2
            exit 1
        fi
        sleep 0.1
    done
}

write_config() {
    cat >"$SLURM_CONF" <<CONF
ClusterName=ci
SlurmctldHost=$host(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$home/munge.sock
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
ProctrackType=proctrack/${PROCTRACK:-cgroup}
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=500
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
KillWait=2
MessageTimeout=4
MinJobAge=900
GresTypes=gpu
NodeName=$host NodeAddr=127.0.0.1 Features=fast CPUs=16 RealMemory=64000 Gres=gpu:fake-80gb:2
PartitionName=cpu Nodes=ALL Default=YES MaxTime=INFINITE State=UP
PartitionName=gpu Nodes=ALL MaxTime=INFINITE State=UP
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=cancelled Nodes=ALL PreemptMode=CANCEL State=UP
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF State=UP
PartitionName=short Nodes=ALL MaxTime=1 State=UP
CONF
    printf "CgroupPlugin=cgroup/v1\nCgroupMountpoint=/sys/fs/cgroup\n" >"$home/cgroup.conf"
    echo "Name=gpu Type=fake-80gb File=$home/gpu[0-1]" >"$home/gres.conf"
    for gpu in "$home"/gpu{0,1}; do
        [ -e "$gpu" ] || mknod "$gpu" c 1 3 # a copy of /dev/null
    done
}

# Slurm's own limit on a user's jobs needs an accounting database. This gives its refusal.
write_limited_sbatch() {
    mkdir -p "$home/limited"
    cat >"$home/limited/sbatch" <<SCRIPT
#!/bin/bash
if [ "\$(squeue --noheader | wc -l)" -ge "\${SFP_TEST_MAX_JOBS:-3}" ]; then
    echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2
    echo "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy" \\
        "(job submit limit, user's size and/or time limits)" >&2
    exit 1
fi
exec "$(command -v sbatch)" "\$@"
SCRIPT
    chmod +x "$home/limited/sbatch"
}

up() {
    # Slurm binds to whatever the host name resolves to.
    if ! getent ahostsv4 "$host" | head -n 1 | grep -q "^127\."; then
        echo "$host does not resolve to loopback" >&2
        exit 1
    fi
    mkdir -p "$home"/{state,spool}
    chmod 755 "$home"
    mungekey -c -f -k "$home/munge.key"
    munged --key-file="$home/munge.key" --socket="$home/munge.sock" \
        --pid-file="$home/munged.pid" --log-file="$home/munged.log" --seed-file="$home/munge.seed"
    write_config
    write_limited_sbatch
    slurmctld
    slurmd
    until_ok sh -c 'sinfo -h -o %T | grep -qx idle'
}

down() {
    if [ -s "$home/slurmctld.pid" ]; then
        scancel -u root || true
        until_ok sh -c '[ -z "$(squeue -h)" ]'
    fi
    for daemon in slurmd slurmctld munged; do
        [ -s "$home/$daemon.pid" ] || continue
        pid=$(cat "$home/$daemon.pid")
        kill "$pid" || continue
        until_ok sh -c "! ps -o stat= -p $pid | grep -qv Z"
        rm -f "$home/$daemon.pid"
    done
}

if [ "$1" = down ]; then down; else up; fi
