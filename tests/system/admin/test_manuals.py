"""Holds --help, the man pages, the completions and the docs' links together."""

import re
import shutil
import subprocess

import pytest
from harness.host import BUILD, REPOSITORY

MAN = REPOSITORY / "man"
MANUALS = {
    "berthd": ["berthd.8", "berth.conf.5"],
    "berthctl": ["berthctl.1"],
    "berth-worker": ["berth-worker.1"],
}


def output(program, *words):
    return subprocess.check_output([BUILD / "bin" / program, *words], text=True)


def verbs(program):
    listing = re.search(r"^Verbs:\n(.*?)\n\n", output(program, "--help"), re.M | re.S)
    return re.findall(r"^  (\w+)", listing[1], re.M) if listing else []


def helps(program):
    return [output(program, verb, "--help") for verb in verbs(program)] or [
        output(program, "--help")
    ]


@pytest.mark.parametrize("program", MANUALS)
def test_the_manual_has_exactly_the_flags_that_the_program_has(program):
    manual = "".join((MAN / page).read_text() for page in MANUALS[program])
    documented = set(re.findall(r"\bFl -([a-z][a-z-]*)", manual))
    documented |= set(re.findall(r"^\.It Ic ([a-z-]+) No =", manual, re.M))
    offered = {flag for text in helps(program) for flag in re.findall(r"^  --(\S+)", text, re.M)}

    assert documented == offered
    assert [verb for verb in verbs(program) if not re.search(rf"\b{verb}\b", manual)] == []


@pytest.mark.parametrize("program", MANUALS)
def test_help_has_examples_and_fits_80_columns(program):
    for text in helps(program):
        assert "Examples:" in text or "berthd runs this" in text
        assert [line for line in text.splitlines() if len(line) > 80] == []
    assert re.fullmatch(rf"{program} \d+\.\d+\.\d+\n", output(program, "--version"))


@pytest.mark.skipif(not shutil.which("mandoc"), reason="needs mandoc")
def test_man_pages_are_clean():
    pages = [path.name for path in MAN.glob("*.[1-8]")]
    lint = subprocess.run(["mandoc", "-T", "lint", *pages], cwd=MAN, capture_output=True, text=True)
    assert (lint.returncode, lint.stdout) == (0, "")


def test_links_in_the_docs_lead_somewhere():
    for page in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


COMPLETE = {
    "bash": """source contrib/completions/berth.bash; read -ra COMP_WORDS <<<"$LINE"
               COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _berth; printf '%s\\n' "${COMPREPLY[@]}" """,
    "fish": 'source contrib/completions/berth.fish; complete -C "$LINE"',
    # zsh completes only under its line editor, so this stands in for the two functions it calls.
    "zsh": """words=(${=LINE}) CURRENT=$#words PREFIX=$words[-1] service=$words[1]
              _describe() { print -l -- ${(M)${(P)2}:#$PREFIX*} }
              complete() { source contrib/completions/berth.zsh }; complete""",
}


@pytest.mark.parametrize("shell", COMPLETE)
def test_completions_offer_verbs_flags_and_values(shell, tmp_path, broker):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")

    lease = broker.acquire("train").lease
    for line, expected in {
        "berthctl stop tra": lease,
        "berthctl lease --join tra": lease,
        "berthctl lease --gpu gp": "gpu1",
        "berthctl hist": "history",
        "berthctl lease --prio": "--priority",
        "berthctl lease --priority fore": "foreground",
        "berthd --headr": "--headroom-mib",
        "berth-worker token": "tokenize",
    }.items():
        env = {"PATH": f"{BUILD}/bin:/usr/bin:/bin", "HOME": str(tmp_path), "LINE": line}
        env |= broker.env
        command = [shell, "-c", COMPLETE[shell]]
        offered = subprocess.check_output(command, env=env, cwd=REPOSITORY, text=True)
        assert re.findall(r"^[\w-]+", offered, re.M) == [expected]
