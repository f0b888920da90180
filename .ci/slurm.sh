#!/bin/bash
# A one-node Slurm on loopback with two fake GPUs, for tests. Needs root and Debian's
# slurmctld, slurmd, slurm-client and munge.
#   slurm.sh up DIR; export SLURM_CONF=DIR/slurm.conf; ...; slurm.sh down DIR
set -euo pipefail
D=$(realpath -m "$2"); export SLURM_CONF=$D/slurm.conf
until_ok() { local e=$((SECONDS+30)); until timeout 3 "$@" >/dev/null 2>&1; do [ $SECONDS -lt $e ] || { echo "timeout: $*" >&2; exit 1; }; sleep 0.1; done; }
if [ "$1" = down ]; then
  if [ -s "$D/slurmctld.pid" ]; then scancel -u root || true; until_ok sh -c '[ -z "$(squeue -h)" ]'; fi
  for n in slurmd slurmctld munged; do
    [ -s "$D/$n.pid" ] || continue; p=$(cat "$D/$n.pid"); kill "$p" || continue
    until_ok sh -c "! ps -o stat= -p $p | grep -qv Z"; rm -f "$D/$n.pid"
  done; exit
fi
H=$(hostname -s)
# Slurm binds to whatever the host name resolves to.
getent ahostsv4 "$H" | head -n 1 | grep -q "^127\." || { echo "$H does not resolve to loopback" >&2; exit 1; }
mkdir -p "$D"/{state,spool}; chmod 755 "$D"
mungekey -c -f -k "$D/munge.key"
munged --key-file="$D/munge.key" --socket="$D/munge.sock" --pid-file="$D/munged.pid" \
       --log-file="$D/munged.log" --seed-file="$D/munge.seed"
cat > "$SLURM_CONF" <<CONF
ClusterName=ci
SlurmctldHost=$H(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$D/munge.sock
StateSaveLocation=$D/state
SlurmdSpoolDir=$D/spool
SlurmctldPidFile=$D/slurmctld.pid
SlurmdPidFile=$D/slurmd.pid
SlurmctldLogFile=$D/slurmctld.log
SlurmdLogFile=$D/slurmd.log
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
NodeName=$H NodeAddr=127.0.0.1 Features=fast CPUs=16 RealMemory=64000 Gres=gpu:fake-80gb:2
PartitionName=cpu Nodes=ALL Default=YES MaxTime=INFINITE State=UP
PartitionName=gpu Nodes=ALL MaxTime=INFINITE State=UP
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=cancelled Nodes=ALL PreemptMode=CANCEL State=UP
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF State=UP
PartitionName=short Nodes=ALL MaxTime=1 State=UP
CONF
for i in 0 1; do [ -e "$D/gpu$i" ] || mknod "$D/gpu$i" c 1 3; done   # copies of /dev/null
printf "CgroupPlugin=cgroup/v1\nCgroupMountpoint=/sys/fs/cgroup\n" > "$D/cgroup.conf"   # only proctrack/cgroup needs it
echo "Name=gpu Type=fake-80gb File=$D/gpu[0-1]" > "$D/gres.conf"
slurmctld; slurmd
until_ok sh -c 'sinfo -h -o %T | grep -qx idle'
