"""The recipes of docs/jobs.md, taken from that page, with real programs on the simulated host."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from harness.broker import PATIENCE, wait_until
from harness.clients import Rig, process_state
from harness.host import GIB, MIB, REPOSITORY

DRAINS = int(os.environ.get("DRAINS", "50"))


def recipe(start):
    page = (REPOSITORY / "docs/jobs.md").read_text().partition("## Recipes")[2]
    return next(
        code for code in re.findall(r"```\w+\n(.*?)```", page, re.S) if code.startswith(start)
    )


@pytest.fixture
def rig():
    with Rig("--poll", "50ms") as rig:
        rig.env["PATH"] = f"{Path(sys.executable).parent}:{rig.env['PATH']}"
        yield rig


def test_every_drain_of_a_trainer_leaves_a_checkpoint(rig, tmp_path):
    (tmp_path / "train.py").write_text(recipe("# train.py"))
    trainer = rig.spawn(
        *shlex.split(recipe("berthctl run")), cwd=tmp_path, env={"OMP_NUM_THREADS": "1"}
    )
    saved = 0
    for _ in range(DRAINS):
        assert int(trainer.out.expect(r"step (\d+)\n")[1]) == saved // 20 * 20 + 20
        assert rig.run("lease", "--", "test", "-s", tmp_path / "checkpoint.pt").returncode == 0
        saved = int(trainer.out.expect(r"saved (\d+)\n")[1])
    assert rig.run("stop", "train.py").returncode == 0
    trainer.wait()
    assert "DataLoader worker" not in trainer.err.rest()


# The simulated card stands in for a runtime: its context stays, and its tensors are freed.
EXPERIMENT = f"""
import os, socket, time
card = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
card.connect(os.environ["BERTH_SIMHOST"])
def gpu(request, size):
    card.send(f"{{request}} 0 1 {{size}}".encode())
    card.recv(100)
context = []
def experiment():
    if not context:
        context.append(gpu("allocate", {150 * MIB}))
    gpu("allocate", {4 * GIB})
    gpu("free", {4 * GIB})
    return os.environ["ROCR_VISIBLE_DEVICES"]
"""


@pytest.fixture
def kernel(rig, tmp_path):
    """A Jupyter kernel that has the client as pip installs it."""
    from jupyter_client import KernelManager

    source = shutil.copytree(REPOSITORY / "contrib/clients", tmp_path / "source")
    pip = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-index"]
    installed = rig.execute(*pip, "--target", tmp_path / "site", source)
    assert installed.returncode == 0, installed.stderr

    manager = KernelManager(
        transport="ipc", ip=str(tmp_path / "kernel"), connection_file=str(tmp_path / "kernel.json")
    )
    path = os.pathsep.join([str(tmp_path / "site"), *sys.path])
    manager.start_kernel(env=rig.env | {"PYTHONPATH": path, "IPYTHONDIR": str(tmp_path)})
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(PATIENCE)
    yield client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def run_cell(kernel, code):
    reply = kernel.execute(code, reply=True, timeout=PATIENCE)["content"]
    assert reply["status"] == "ok", json.dumps(reply)


def test_a_notebook_keeps_its_context_and_gives_the_card_back(rig, kernel):
    run_cell(kernel, EXPERIMENT)
    for _ in range(2):
        run_cell(kernel, recipe("# a cell") + "assert result == '0'")
        assert rig.run("lease", "--wait", "10s", "--", *rig.host.job(gtt=GIB)).returncode == 0
        assert rig.broker.wait_for_reading()["squatters"] == []

    run_cell(kernel, f"gpu('allocate', {2 * GIB})")
    rig.broker.wait_for(lambda status: status["squatters"])


def test_stop_interrupts_a_cell_and_spares_the_kernel(rig, kernel):
    cell = kernel.execute(
        "from berth_lease import lease\nimport time\n"
        "with lease():\n    print('in', flush=True)\n    time.sleep(600)"
    )
    wait_until(lambda: kernel.get_iopub_msg(timeout=PATIENCE)["content"].get("text") == "in\n")
    assert rig.run("stop", "notebook").returncode == 0
    replies = iter(lambda: kernel.get_shell_msg(timeout=PATIENCE), None)
    reply = next(reply for reply in replies if reply["parent_header"]["msg_id"] == cell)
    assert reply["content"]["ename"] == "KeyboardInterrupt"
    rig.wait_until_free()
    assert kernel.is_alive()


def test_under_tmux_the_job_is_leased_and_other_windows_are_not(rig, tmp_path):
    rig.env.pop("TMUX", None)
    rig.env |= {"TMUX_TMPDIR": str(rig.broker.directory), "HOME": str(tmp_path)}
    (tmp_path / "train.sh").write_text("#!/bin/sh\ntouch started\nexec sleep 600\n")
    (tmp_path / "train.sh").chmod(0o755)

    assert rig.execute("sh", "-c", recipe("tmux"), cwd=tmp_path).returncode == 0
    wait_until((tmp_path / "started").exists)
    editor = int(rig.execute("tmux", "new", "-d", "-P", "-F", "#{pane_pid}", "sleep", "600").stdout)
    assert [row["engine"] for row in rig.leases()] == ["train.sh"]

    assert rig.run("stop", "train.sh").returncode == 0
    rig.wait_until_free()
    assert process_state(editor)
