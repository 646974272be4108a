"""The config file: as people type it, with mistakes, under flags, and reloaded."""

import random
import re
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


def check(path, *flags):
    """With the file's folder for a home."""
    command = [BERTHD, "--config", path, "--check-config", *flags]
    env = {"HOME": str(path.parent), "XDG_RUNTIME_DIR": "/tmp"}
    return subprocess.run(command, capture_output=True, text=True, env=env, cwd=path.parent)


@pytest.fixture
def read(tmp_path):
    """Checks a config file with this text."""

    def check_text(text, *flags):
        (tmp_path / "berth.conf").write_text(text)
        return check(tmp_path / "berth.conf", *flags)

    return check_text


def values(result):
    assert result.returncode == 0, result.stderr
    return dict(re.findall(r"^#?([a-z-]+) = ?(.*)$", result.stdout, re.M))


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


def test_the_check_prints_every_setting_in_effect_as_a_file_that_reads_back(read):
    text = "poll = 1.5s\nheadroom-mib = 1G\ntolerance-mib = 10K\nmax-time = 90m\nmodel = 'a #b'\n"
    printed = read(text + 'allow = ["Web Content", "[Xx]wayland"]\n', "--headroom-mib", "3G")
    expected = {"poll": "1500ms", "headroom-mib": "3072", "tolerance-mib": "10240B", "http": "off"}
    expected |= {"max-time": "90m", "model": '"a #b"', "oom-score-adj": "500", "gpu": "auto"}
    assert values(printed).items() >= expected.items()
    assert read(printed.stdout).stdout == printed.stdout

    options = re.findall(r"^  --([a-z-]+) ", read("", "--help").stdout, re.M)
    own = {"config", "check-config", "nested", "help", "version"}
    assert values(printed).keys() == set(options) - own


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("allow = sway,\u00a0kwin*\u00a0", "sway, kwin*"),
        ("allow\u00a0=\u00a0sway\u200b;kwin*", "sway, kwin*"),
        ("allow = ['sway', \"kwin*\",]", "sway, kwin*"),
        ("allow = {\u201csway\u201d\uff0c\u201ckwin*\u201d}", "sway, kwin*"),
        ('allow = "sway, kwin*"', "sway, kwin*"),
        ("allow = /usr/bin/sway | kwin*", "sway, kwin*"),
        ("allow = sway kwin*", '["sway kwin*", sway, kwin*]'),
        ("allow = Web *", '["Web *", Web]'),
        ("allow = [Xx]wayland, gpu[01]", '["[Xx]wayland", "gpu[01]"]'),
        ("allow = (sd-pam)", '["(sd-pam)"]'),
        ("gpu = [auto, 'c2:00.0']", "auto, c2:00.0"),
        ("gpu = 0;1\u00a02", "0, 1, 2"),
        ("http-host = http://halo:9477/ [fe80::1]:80", r"halo, \[fe80::1]"),
        ("headroom-mib = 8\u202fGiB", "8192"),
        ("http = Off", "off"),
        ("state-dir = ~/state", "HOME/state"),
        ("model = $HOME/a.gguf", "HOME/a.gguf"),
        ('hip-library = "${HOME}/a~.so"', "HOME/a~.so"),
    ],
)
def test_a_setting_is_read_as_it_was_meant(read, tmp_path, line, meant):
    name = re.match(r"[a-z-]+", line)[0]
    assert values(read(line))[name] == meant.replace("HOME", str(tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["berth.conf"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("allow = [sway,", "the [ is never closed"),
        ('allow = [sway, "kwin]', "the quote is never closed"),
        ("http-host = fe80::a", "needs [brackets]"),
        ("state-dir = ~nobody/state", "write ~nobody in full"),
        ("socket = /run/user/$UID/berth.sock", "write $UID in full"),
        ("http = 127.0.0.1:94777", "is not an address"),
        ("http = 192.168.1.300:9477", "is not an address"),
        ("http = http://localhost:9477", "is not an address"),
        ("http = 0.0.0.0:9477", "needs a token"),
        ("http-token-file = ~/missing", "cannot read the token file"),
        ("socket = /tmp/" + "x" * 120, "too long"),
        ("socket = ~/berth.conf", "exists and is not a socket"),
        ("socket-group = no-such-group", "there is no group"),
        ("state-dir = ~/berth.conf", "Not a directory"),
        ("state-dir = /proc/berth", "cannot make /proc/berth"),
        ("sysroot = ~/missing", "cannot use the sysroot"),
    ],
)
def test_what_would_stop_the_broker_is_refused_with_its_line(read, tmp_path, line, cause):
    result = read(f"http = 0\n{line}\n")
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{tmp_path}/berth.conf:2: {line.split()[0]}: " in result.stderr
    assert cause in result.stderr


def test_any_list_is_refused_or_printed_so_that_it_reads_back(read):
    pieces = [*"ab*[](){}'\",;|: ", "\u00a0", "\u201c", "\uff0c", "kwin", ", "]
    generator = random.Random(1)
    n_accepted = 0
    for _ in range(150):
        text = "".join(generator.choices(pieces, k=generator.randint(1, 7)))
        printed = read("", f"--allow={text}")
        assert printed.returncode in (0, 2), text
        if printed.returncode == 0:
            n_accepted += 1
            assert values(read(printed.stdout)) == values(printed), text
    assert n_accepted > 50
