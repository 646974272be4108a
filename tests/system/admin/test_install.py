"""make install, berthctl service, the example clients and the demo."""

import os
import shutil
import subprocess
import sys

import pytest
from harness.broker import BERTHCTL, BERTHD
from harness.host import BUILD, GIB, REPOSITORY
from harness.models import EXCHANGES, TINY_MODEL


def run(*command, env=None, **options):
    return subprocess.run(command, env=env, capture_output=True, text=True, **options)


def make(target, root):
    """With the programs as they were built, whatever flags that took."""
    arguments = [f"BUILD={BUILD}", f"DESTDIR={root}", "PREFIX=/opt/berth", "--old-file=all"]
    env = {"PATH": os.environ["PATH"]}
    assert run("make", target, *arguments, env=env, cwd=REPOSITORY).returncode == 0


def test_the_main_job_runs_from_a_prefix_and_uninstall_leaves_nothing(tmp_path, host, start_broker):
    make("install", tmp_path)
    prefix = tmp_path / "opt/berth"
    unit = (prefix / "lib/systemd/system/berthd.service").read_text()
    assert "\nExecStart=/opt/berth/bin/berthd " in unit
    worker_unit = (prefix / "lib/systemd/system/berth-worker@.service").read_text()
    assert "\nCacheDirectory=berth-worker\n" in worker_unit
    assert "XDG_CACHE_HOME=%C/berth-worker" in worker_unit
    assert (prefix / "share/man/man5/berth.conf.5").exists()

    broker = start_broker(host, program=prefix / "bin/berthd")
    exchange = EXCHANGES["hello"]
    flags = ["--model", TINY_MODEL, "--device", "cpu", "--temperature", "0", exchange["question"]]
    reply = run(prefix / "bin/berthctl", "generate", *flags, env=broker.environment)
    assert reply.stdout.strip() == exchange["answer"]
    assert "--listen" in run(prefix / "bin/berthctl", "serve", "--help").stdout

    make("uninstall", tmp_path)
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == []


@pytest.fixture
def service(tmp_path):
    def run_service(*words):
        env = os.environ | {"XDG_CONFIG_HOME": str(tmp_path)}
        return run(BERTHCTL, "service", *words, "--user", "--no-start", env=env, cwd=tmp_path)

    return run_service


def test_a_unit_carries_the_flags_as_they_were_typed(service, tmp_path):
    flags = ["--gpu-backend", "amd", "--model=my.gguf", "--allow", 'a b%h$HOME"\n', "--config"]
    assert service("install", *flags, "/dev/null").returncode == 0

    unit = (tmp_path / "systemd/user/berthd.service").read_text()
    assert (
        f"\nExecStart={BERTHD} --gpu-backend amd --model {tmp_path}/my.gguf"
        ' --allow "a b%%h$$HOME\\x22\\x0a" --config /dev/null\n'
    ) in unit

    assert service("uninstall").returncode == 0
    assert list((tmp_path / "systemd/user").iterdir()) == []


def berthctl_in(folder):
    folder.mkdir()
    shutil.copy(BERTHD, folder)
    return shutil.copy(BERTHCTL, folder)


def test_a_programs_path_is_written_as_systemd_reads_it(tmp_path):
    words = ["service", "install", "--user", "--print", "--config", "/dev/null"]
    units = run(berthctl_in(tmp_path / "$new 100%"), *words).stdout
    assert f'\nExecStart="{tmp_path}/$new 100%%/berthd" ' in units

    refused = run(berthctl_in(tmp_path / "o'clock"), *words)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "its path has a quote" in refused.stderr


def test_the_systems_units_name_no_program_that_they_cannot_reach(tmp_path):
    berthctl = berthctl_in(tmp_path / "private")
    (tmp_path / "private").chmod(0o700)
    units = run(berthctl, "service", "install", "--system", "--print", "--config=/dev/null").stdout
    assert "\nExecStart=/usr/local/lib/berth/berthd " in units
    assert "\nExecStart=/usr/local/lib/berth/berth-worker lease" in units
    assert str(tmp_path) not in units


def test_a_bad_flag_writes_no_unit(service, tmp_path):
    result = service("install", "--gpu-backend", "amdd")
    assert result.returncode == 2
    assert 'did you mean "amd"' in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_the_python_client_holds_a_lease_around_a_job(host, broker):
    client = REPOSITORY / "contrib/clients/berth_lease.py"
    job = host.job("--exit", "3", gtt=GIB)
    assert run(sys.executable, client, *job, env=broker.environment).returncode == 3
    assert [event["lease"] for event in broker.events("lease.freed")] == ["example-1"]
    assert host.ledger()["starts"] == 1


@pytest.mark.skipif(not shutil.which("socat") or not shutil.which("jq"), reason="needs socat, jq")
def test_the_shell_client_prints_the_pools(broker):
    lease = broker.acquire().lease
    result = run(REPOSITORY / "contrib/clients/berth-pools.sh", env=broker.environment)
    assert result.stdout == f'gpu1: VRAM 148 MiB, GTT 18 MiB, held by ["{lease}"]\n'


@pytest.mark.skipif(not shutil.which("curl") or not shutil.which("jq"), reason="needs curl, jq")
def test_the_demo_shows_a_handoff():
    env = os.environ | {"BERTH_DEMO": "simulated", "BERTH_DEVICE": "cpu"}
    result = run(REPOSITORY / "fixtures/demo", env=env)

    assert result.returncode == 0, result.stderr
    assert "SIMULATED" in result.stdout
    assert EXCHANGES["long"]["answer"] in result.stdout
    assert result.stdout.index("lease.freed") < result.stdout.rindex("lease.granted")
    assert "both pools came back" in result.stderr
