# A cluster of one node with two mock cards, kept in the working folder. It prints a line when it takes jobs, and
# ends with its input. It is the first process of new namespaces, so all that it starts and mounts ends with it.
hostname localhost
ip link set lo up
# Slurm resolves no address on a machine that has only 127.0.0.1.
ip address add 127.0.0.2/8 dev lo

mkdir dev
mount -t tmpfs -o mode=755 none dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/fd /dev/std* dev
cp -a /dev/null dev/nvidia0
cp -a /dev/zero dev/nvidia1
mkdir -m 1777 dev/shm dev/pts
mount -t devpts -o ptmxmode=666 none dev/pts
mount --move dev /dev

# Apptainer may lie in a home that is closed to other users.
apptainer=$(command -v apptainer)
mkdir tools
mount --bind "${apptainer%/bin/*}" tools

cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=localhost
AuthInfo=socket=$PWD/munge.socket
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=localhost CPUs=4 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
END
echo 'Name=gpu File=/dev/nvidia[0-1]' >gres.conf
# No job uses cgroups, and the plug-in for their version 2 does not start without systemd.
echo 'CgroupPlugin=cgroup/v1' >cgroup.conf
export SLURM_CONF=$PWD/slurm.conf

mungekey --keyfile munge.key
munged --force --key-file "$PWD/munge.key" --socket "$PWD/munge.socket" --pid-file "$PWD/munge.pid" \
    --seed-file "$PWD/munge.seed" --log-file "$PWD/munge.log"
slurmctld -D >&2 &
slurmd -D >&2 &
timeout 60 sh -c 'until sinfo -h -o %T | grep -qx idle; do sleep 0.2; done'
echo ready
read -r _
