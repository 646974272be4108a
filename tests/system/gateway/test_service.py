"""`berthctl service install --gateway`, short of starting systemd."""

import shlex

import pytest
from harness.broker import BERTHCTL
from harness.gateway import section


@pytest.fixture
def service(rig, tmp_path):
    (tmp_path / "my models.conf").write_text(section("a"))

    def run(*words, **env):
        env = {"XDG_CONFIG_HOME": str(tmp_path), "BERTH_API_KEY": ""} | env
        return rig.run("service", *words, "--gateway", env=env, cwd=tmp_path)

    return run


def setting(unit, name):
    return shlex.split(unit.partition(f"\n{name}=")[2].splitlines()[0])


def test_the_unit_has_the_options_and_the_key_stays(rig, service, tmp_path):
    unit, key = tmp_path / "systemd/user/berth-gateway.service", tmp_path / "berth/gateway.env"
    install = ["install", "--user", "--no-start", "--config", "my models.conf", "--idle=5m"]
    assert service(*install).returncode == 0
    flags = ["--config", str(tmp_path / "my models.conf"), "--idle", "5m"]
    assert setting(unit.read_text(), "ExecStart") == [str(BERTHCTL), "serve", *flags]
    assert f"PATH={rig.env['PATH']}" in setting(unit.read_text(), "Environment")
    assert list(unit.parent.iterdir()) == [unit] and key.stat().st_mode & 0o777 == 0o600

    made = key.read_text()
    assert service(*install).returncode == 0 and key.read_text() == made
    service(*install, BERTH_API_KEY='my "$key"\r')
    assert key.read_text() == 'BERTH_API_KEY="my \\"\\$key\\""\n'

    assert service("uninstall", "--user", "--no-start").returncode == 0
    assert not unit.exists() and key.exists()


def test_the_systems_unit_runs_as_the_user_of_sudo(service):
    unit = service("install", "--system", "--print", "--model", "org/repo", SUDO_USER="ada").stdout
    assert (setting(unit, "User"), setting(unit, "ExecStart")[-1]) == (["ada"], "org/repo")


def test_a_mistake_installs_nothing(service, tmp_path):
    result = service("install", "--user", "--no-start", "--config", "none.conf")
    assert result.returncode == 1 and "none.conf" in result.stderr
    assert not (tmp_path / "systemd").exists()
