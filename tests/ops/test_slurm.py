"""contrib/slurm under a real slurmctld and slurmd, on loopback in namespaces of their own."""

import os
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
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:1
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
    broker = start_broker(host, "--socket-group", "users", "--release-grace", "0")
    folder = broker.directory
    for program in (BERTHCTL, SIMJOB, REPOSITORY / "contrib/slurm/berth-slurm"):
        subprocess.run(["install", program, folder], check=True)

    example = (REPOSITORY / "contrib/slurm/slurm.conf").read_text().partition("NodeName=")[0]
    (folder / "slurm").mkdir()
    for name, text in {
        "slurm.conf": example.replace("/usr/share/berth/slurm", str(folder)) + CLUSTER,
        "gres.conf": "Name=gpu File=/dev/zero\n",
        "berth.conf": f"berthctl={folder}/berthctl socket={broker.socket} group=users\n",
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


def start_job(host, broker, prefix):
    job = [broker.directory / "berth-simjob", "--until-eof", "--gtt", "8G"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = host.spawn(*prefix, *USER, "srun", "--gres=gpu:1", *job, **pipes)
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
