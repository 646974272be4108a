"""The config file: as people type it, with mistakes, under flags, and reloaded."""

import signal
import subprocess

import pytest
from harness.broker import BERTHD, wait_until
from harness.host import GIB, REPOSITORY


@pytest.fixture
def start_with(host, start_broker):
    def start(text, *flags):
        broker = start_broker(host, *flags, start=False)
        broker.config.write_bytes(text.encode())
        broker.start()
        return broker

    return start


def floor(broker):
    return broker.status()["host"]["ram_floor"]


def check(path):
    command = [BERTHD, "--config", path, "--check-config"]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    "text",
    [
        "headroom-mib=3072",
        "\ufeff[Berthd]\r\nHeadroom_MiB = 3G\r\n",
        '; notes\n[berthd] # all of it\npoll = 1s\n    headroom-mib : "3 GiB" # a; b\n',
        "headroom-mib = 1\r--headroom-mib\t=\t'3gb' ; the last counts\r",
    ],
)
def test_a_file_as_people_type_it_reads_as_the_clean_one(start_with, text):
    assert floor(start_with(text)) == 3 * GIB


def test_a_flag_overrides_the_file(start_with):
    broker = start_with("headroom-mib = 3G\ngpu = 1\n", "--headroom-mib", "2048", "--gpu", "7")
    assert floor(broker) == 2 * GIB
    assert not broker.status()["gpus"][0]["scheduled"]


def test_each_mistake_is_named_with_its_line(tmp_path):
    path = tmp_path / "berth.conf"
    path.write_text(
        "# settings\nheadrom-mib = 1\nworker = allways\npoll = 1,5s\nmodel = 'a\nnonsense\n"
        "[berth]\npoll = 1s\n"
    )
    result = check(path)

    assert result.returncode == 1
    for complaint in (
        ':2: unknown setting "headrom-mib"; did you mean "headroom-mib"?',
        ':3: worker: "allways" is not one of on-request, always; did you mean "always"?',
        ':4: poll: "1,5s" is not a duration',
        ":5: model: the quote is never closed",
        ':6: expected "setting = value"',
        ":8: unknown section [berth]; did you mean [berthd]?",
    ):
        assert f"{path}{complaint}" in result.stderr


def test_a_file_that_is_not_text_or_not_there_is_named(tmp_path):
    path = tmp_path / "berth.conf"
    assert f"cannot read {path}: No such file" in check(path).stderr
    path.write_text("poll = 1s\n", encoding="utf-16")
    assert "save it as UTF-8" in check(path).stderr


def test_a_reload_applies_a_good_file_and_no_part_of_a_bad_one(start_with):
    broker = start_with("headroom-mib = 3G\n")

    broker.config.write_text("headroom-mib = 4G\npoll = soon\n")
    broker.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "the old settings stay" in broker.log)
    assert floor(broker) == 3 * GIB

    broker.config.write_text("headroom-mib = 5G\nhttp = 0\n")
    broker.process.send_signal(signal.SIGHUP)
    wait_until(lambda: floor(broker) == 5 * GIB)
    assert "http has changed, which takes a restart" in broker.log


def test_every_setting_in_the_example_is_valid(tmp_path):
    example = (REPOSITORY / "contrib/berth.conf").read_text()
    path = tmp_path / "berth.conf"
    path.write_text(example.replace("\n# ", "\n; ").replace("\n#", "\n"))
    assert check(path).returncode == 0
