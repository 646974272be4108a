"""`berthctl pull`, against a stand-in for the hub."""

import hashlib
import os
from pathlib import Path

import pytest
from harness.hub import COMMIT, Hub
from harness.models import EXCHANGES, TINY_MODEL

DATA = bytes(range(256)) * 400


@pytest.fixture
def hub(stack, tmp_path):
    hub = stack.enter_context(Hub(tmp_path / "home"))
    hub.files = {"m-Q4_K_M.gguf": DATA}
    return hub


@pytest.fixture
def pull(rig, hub):
    return lambda name="org/repo", **env: rig.run("pull", name, env=hub.env | env)


def pulled(result):
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.strip())


def test_it_fills_the_standard_cache_once(hub, pull):
    path = pulled(pull())
    assert path == hub.folder / f"snapshots/{COMMIT}/m-Q4_K_M.gguf" and path.read_bytes() == DATA
    assert os.readlink(path) == f"../../blobs/{hashlib.sha256(DATA).hexdigest()}"
    assert (hub.folder / "refs/main").read_text() == COMMIT
    assert pulled(pull("hf.co/org/repo:q4_k_m")) == pulled(pull(HF_HUB_OFFLINE="1")) == path
    assert len(hub.downloads) == 1


def test_the_tag_chooses_the_files(hub, pull):
    names = [
        "mmproj-F16.gguf",
        "m-BF16.gguf",
        "m F16/m-F16.gguf",
        "m-Q4_K_M.gguf",
        "../m-Q2_K.gguf",
    ]
    parts = [f"Q8_0/m-Q8_0-0000{n}-of-00002.gguf" for n in (2, 1)]
    hub.files = {name: name.encode() for name in names + parts}

    assert pulled(pull()).name == "m-Q4_K_M.gguf"
    assert pulled(pull("org/repo:F16")).read_text() == "m F16/m-F16.gguf"
    first = pulled(pull("org/repo:Q8_0"))
    assert [path.read_text() for path in sorted(first.parent.iterdir())] == parts[::-1]
    assert "has no Q2_K; it has BF16, F16, Q4_K_M, Q8_0" in pull("org/repo:Q2_K").stderr


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_an_interrupted_download_is_resumed(hub, pull, takes_ranges):
    (hub.folder / "blobs").mkdir(parents=True)
    (hub.folder / f"blobs/{hashlib.sha256(DATA).hexdigest()}.incomplete").write_bytes(DATA[:1000])
    hub.takes_ranges, hub.cut_after = takes_ranges, 60000 if takes_ranges else None
    assert pulled(pull()).read_bytes() == DATA
    assert [start for _, start, _ in hub.downloads] == ([1000, 61000] if takes_ranges else [0])


def test_a_wrong_file_is_not_kept(hub, pull):
    hub.corrupt = lambda data: data[::-1]
    result = pull()
    assert result.returncode == 1 and "SHA-256" in result.stderr
    assert list(hub.folder.glob("*/*")) == []


def test_a_gated_repository_takes_a_token_that_only_the_hub_sees(hub, pull, tmp_path):
    hub.token = "hf_secret"
    assert f"accept its terms at {hub.url}/org/repo" in pull().stderr
    assert "not found, or is private" in pull("org/other").stderr
    (tmp_path / "home").mkdir(exist_ok=True)
    (tmp_path / "home/token").write_text("\ufeffhf_secret\r\n")
    pulled(pull())
    assert hub.downloads == [("m-Q4_K_M.gguf", 0, None)]


def test_what_cannot_fit_is_said_beforehand(hub, pull):
    hub.claimed_size = 1 << 52
    result = pull()
    assert "will not fit in this machine's memory" in result.stderr and "the disk" in result.stderr
    assert (result.returncode, hub.downloads) == (1, [])


def test_a_terminal_gets_a_bar(rig, hub):
    terminal = rig.terminal(hub.env)
    terminal.enter("berthctl", "pull", "org/repo")
    terminal.expect(r"m-Q4_K_M.gguf .*100%")
    assert terminal.prompt() == 0


def test_a_name_stands_for_a_file_everywhere(rig, hub, serve):
    hub.files = {"tiny-Q8_0.gguf": TINY_MODEL.read_bytes()}
    answer = EXCHANGES["hello"]["answer"]
    generate = [
        "generate",
        "--model",
        "org/repo",
        "--device",
        "cpu",
        "--temperature",
        "0",
        "Hello!",
    ]
    assert "berthctl pull" in rig.run(*generate, env=hub.env).stderr

    gateway = serve("[chat]\nmodel = org/repo:Q8_0\n", "--device", "cpu", env=hub.env)
    assert gateway.answer("chat") == gateway.answer("org/repo") == answer
    gateway.stop()
    assert rig.run(*generate, env=hub.env).stdout.strip() == answer
    listed = rig.run("models", env=gateway.env).stdout
    assert listed.splitlines()[1].split()[:2] == ["org/repo:Q8_0", "known"]
