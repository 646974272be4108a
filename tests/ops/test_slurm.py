"""contrib/slurm under a real slurmctld and slurmd, on loopback in namespaces of their own."""

import os
import re
import subprocess

import pytest
from harness.broker import BERTHCTL, wait_until
from harness.host import GIB, REPOSITORY, SIMJOB

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="slurmd needs root")

USER = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]

CLUSTER = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool
SlurmctldPidFile=/run/slurm/slurmctld.pid
SlurmdPidFile=/run/slurm/slurmd.pid
GresTypes=gpu,shard
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:1,shard:4
PartitionName=all Nodes=localhost Default=YES
"""

# Slurm's daemons listen on every address, so they get a network with only loopback in it.
START = """
ip link set lo up
ip address add 127.0.0.2/8 dev lo # or getaddrinfo() takes IPv4 to be unconfigured
mount -t tmpfs tmpfs /run
mkdir -m 755 /run/munge /run/slurm
mungekey --create --keyfile /run/munge/key
munged --foreground --force --key-file /run/munge/key --seed-file /run/munge/seed &
until munge --no-input >/dev/null 2>&1; do sleep 0.1; done
slurmctld -D &
slurmd -D -N localhost &
trap 'kill $(jobs -p); wait' EXIT
echo started
read -r _
"""


@pytest.fixture
def slurm(stack, host, start_broker):
    """Returns the broker, and the prefix that runs a command in the cluster."""
    broker = start_broker(host, "--release-grace", "0")
    folder = broker.directory
    for program in (BERTHCTL, SIMJOB, REPOSITORY / "contrib/slurm/berth-slurm"):
        subprocess.run(["install", program, folder], check=True)

    example = (REPOSITORY / "contrib/slurm/slurm.conf").read_text()
    example = re.sub(r"^(NodeName|GresTypes|ProctrackType)=.*", "", example, flags=re.M)
    (folder / "slurm").mkdir()
    for name, text in {
        "slurm.conf": example.replace("/usr/share/berth/slurm", str(folder)) + CLUSTER,
        "gres.conf": "Name=gpu File=/dev/zero\nName=shard Count=4\n",
        "berth.conf": f"berthctl={folder}/berthctl socket={broker.socket}\n",
    }.items():
        (folder / "slurm" / name).write_text(text)

    env = host.env | {"PATH": os.environ["PATH"], "SLURM_CONF": f"{folder}/slurm/slurm.conf"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = ["unshare", "--net", "--mount", "bash", "-ec", START]
    cluster = stack.enter_context(subprocess.Popen(command, env=env, **pipes))
    assert cluster.stdout.readline() == b"started\n"
    stack.callback(cluster.communicate)

    variables = [f"{name}={value}" for name, value in env.items()]
    prefix = ["nsenter", "--net", "--mount", f"--target={cluster.pid}", "env", *variables]
    wait_until(lambda: node(prefix).startswith("idle "), "the node")
    return broker, prefix


def node(prefix):
    command = [*prefix, "sinfo", "--noheader", "--format=%T %E"]
    return subprocess.run(command, capture_output=True, text=True).stdout


def submit(host, broker, prefix, gres="gpu:1"):
    job = [broker.directory / "berth-simjob", "--until-eof", "--gtt", "8G"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return host.spawn(*prefix, *USER, "srun", f"--gres={gres}", *job, **pipes)


def start_job(host, broker, prefix, gres="gpu:1"):
    process = submit(host, broker, prefix, gres)
    assert process.stdout.readline().startswith(b"ready")
    return process


def test_a_job_runs_under_a_lease_and_a_leak_drains_the_node(host, slurm):
    broker, prefix = slurm

    job = start_job(host, broker, prefix)
    (lease,) = broker.wait_for(lambda status: [r for r in status["leases"] if r["gtt_used"]])
    assert (lease["engine"], lease["user"], lease["gtt_used"]) == ("slurm-1", "nobody", 8 * GIB)
    assert broker.status()["squatters"] == []

    job.communicate()
    broker.wait_for_event("lease.freed", lease=lease["id"])
    wait_until(lambda: node(prefix).startswith("idle "), "the node")

    host.hold("gtt")
    start_job(host, broker, prefix).communicate()
    wait_until(lambda: node(prefix).startswith("drain"), "a drain")
    assert "berth: job 2" in node(prefix)
    assert "8 GiB of GTT" in node(prefix)


def test_a_job_cancelled_during_its_prolog_leaves_the_queue_and_the_node_in_service(host, slurm):
    broker, prefix = slurm
    holder = broker.acquire()
    job = submit(host, broker, prefix)
    broker.wait_for(lambda status: status["waiting"])

    subprocess.run([*prefix, "scancel", "1"], check=True)
    broker.wait_for_event("lease.refused", engine="slurm-1")
    job.communicate()
    wait_until(lambda: node(prefix).startswith("idle "), lambda: node(prefix))

    holder.close()
    start_job(host, broker, prefix).communicate()


def test_a_busy_engine_gives_way_to_a_job(host, slurm):
    broker, prefix = slurm
    engine = broker.acquire(pinned=False)
    job = submit(host, broker, prefix)

    engine.expect("drain")
    engine.close()
    assert job.stdout.readline().startswith(b"ready")
    job.communicate()


def test_jobs_with_shards_run_side_by_side(host, slurm):
    broker, prefix = slurm
    jobs = [start_job(host, broker, prefix, f"shard:{count}") for count in (1, 3)]

    leases = broker.wait_for(lambda s: all(r["gtt_used"] for r in s["leases"]) and s["leases"])
    assert [(row["share"], row["host_needs"]) for row in leases] == [(True, GIB), (True, 3 * GIB)]

    for job in jobs:
        job.communicate()
    wait_until(lambda: node(prefix).startswith("idle "), lambda: node(prefix))
    assert broker.status()["leases"] == []
