"""A job under `berthctl lease` behaves as if it ran bare."""

import os
import shlex
import signal

import pytest
from harness.broker import BERTHCTL, wait_until
from harness.clients import Rig, process_state, python

# Says each signal that it takes. Real-time signals are delivered last, so once SIGRTMIN has come
# through berthctl, so has any copy of an earlier signal.
LISTENER = """
import os, signal as s, sys
heard = {s.SIGHUP, s.SIGINT, s.SIGQUIT, s.SIGTERM, s.SIGUSR1, s.SIGWINCH, s.SIGRTMIN}
s.pthread_sigmask(s.SIG_BLOCK, heard)
if sys.argv[1:]:
    os.setpgid(0, 0)
print("ready", os.getpid(), os.getppid())
while (info := s.sigwaitinfo(heard)).si_signo != s.SIGRTMIN:
    print("got", info.si_signo, "relayed" if info.si_pid == os.getppid() else "direct")
"""


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig


def test_the_exit_status_and_the_streams_are_the_jobs(rig):
    result = rig.run("lease", "--", "sh", "-c", "cat; echo err >&2; exit 7", input="in\n")
    assert (result.returncode, result.stdout) == (7, "in\n")
    assert result.stderr.startswith("err\n")
    assert rig.run("lease", "sh", "-c", "kill -SEGV $$").returncode == 128 + signal.SIGSEGV


def test_a_job_that_cannot_start_gives_127(rig, tmp_path):
    broken = tmp_path / "broken"
    broken.write_text("#!/no/such/interpreter\n")
    for program in "no-such-program", tmp_path, broken:
        assert rig.run("lease", "--", program).returncode == 127
    assert rig.broker.events("lease.requested") == []

    broken.chmod(0o755)
    result = rig.run("lease", "--", broken)
    assert result.returncode == 127 and str(broken) in result.stderr
    assert rig.leases() == []


CALLER = """
import os, signal as s, sys
s.pthread_sigmask(s.SIG_BLOCK, [s.SIGUSR1, s.SIGTERM])
s.signal(s.SIGHUP, s.SIG_IGN)
s.signal(s.SIGCHLD, s.SIG_IGN)
os.dup2(0, 9)
os.close(0)
os.execvp(sys.argv[1], sys.argv[1:])
"""


@pytest.mark.parametrize(
    "job", [["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"], ["ls", "/proc/self/fd"]]
)
def test_the_mask_the_dispositions_and_the_descriptors_are_the_callers(rig, job):
    bare = rig.execute(*python(CALLER, *job))
    leased = rig.execute(*python(CALLER, BERTHCTL, "lease", "--", *job))
    assert (leased.returncode, leased.stdout) == (0, bare.stdout)
    assert "came back" in leased.stderr


def test_the_jobs_end_of_a_pipe_is_the_only_one(rig):
    client = rig.start("lease", "--", "sh", "-c", "exec >&-; read _")
    assert client.out.rest() == ""
    assert client.process.poll() is None


def test_a_closed_stderr_does_not_cost_the_exit_status(rig):
    client = rig.start("lease", "--", "sh", "-c", "echo ready $$; read _; exit 3")
    client.ready()
    client.process.stderr.close()
    assert client.finish() == 3


@pytest.mark.parametrize("to_group", [False, True])
def test_a_signal_arrives_once(rig, to_group):
    client = rig.start("lease", "--", *python(LISTENER))
    client.out.expect("ready .*\n")
    numbers = [signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGTERM]
    # With berthctl held back, a second copy could not merge with the first and go unseen.
    if to_group:
        client.process.send_signal(signal.SIGSTOP)
    for number in numbers:
        (os.killpg if to_group else os.kill)(client.pid, number)
        client.out.expect("got .*\n")
    client.process.send_signal(signal.SIGCONT)
    client.process.send_signal(signal.SIGRTMIN)

    assert client.wait() == 0
    way = "direct" if to_group else "relayed"
    assert client.out.rest().splitlines()[1:] == [f"got {int(n)} {way}" for n in numbers]


def test_a_group_signal_follows_a_job_that_made_a_group_of_its_own(rig):
    client = rig.start("lease", "--", *python(LISTENER, "own-group"))
    client.out.expect("ready .*\n")
    os.killpg(client.pid, signal.SIGINT)
    client.out.expect("got 2 relayed")


def test_a_signal_while_waiting_leaves_the_queue(rig):
    rig.holder()
    waiter = rig.waiter()
    waiter.process.terminate()
    assert waiter.wait() == -signal.SIGTERM
    assert waiter.out.rest() == ""
    wait_until(lambda: rig.queue() == [])


def test_under_nohup_a_waiter_survives_a_hangup(rig):
    holder = rig.holder()
    waiter = rig.spawn("nohup", BERTHCTL, "lease", "--", *rig.job())
    waiter.err.expect("waiting: ")
    os.killpg(waiter.pid, signal.SIGHUP)
    holder.finish()
    waiter.ready()


def test_pausing_the_job_alone_does_not_strand_berthctl(rig):
    holder = rig.holder()
    os.kill(holder.job_pid, signal.SIGSTOP)
    wait_until(lambda: process_state(holder.job_pid) == "T")
    rig.broker.status()
    os.kill(holder.job_pid, signal.SIGCONT)
    assert holder.finish() == 0


def test_a_signal_cuts_the_wait_for_memory_short(rig):
    rig.host.hold("gtt")
    holder = rig.holder()
    holder.process.stdin.close()
    wait_until(lambda: not os.path.exists(f"/proc/{holder.job_pid}"))
    holder.process.terminate()
    assert holder.wait() == 0
    wait_until(lambda: rig.leases()[0]["state"] == "releasing")


def test_the_terminals_keys_reach_the_job_once(rig, tmp_path):
    (tmp_path / "listener.py").write_text(LISTENER)
    terminal = rig.terminal()
    terminal.enter("berthctl", "lease", "--", *python("")[:2], str(tmp_path / "listener.py"))
    wrapper = int(terminal.expect(r"ready \d+ (\d+)\r")[1])
    for key, number in ("\x03", 2), ("\x1c", 3), ("\x03", 2):
        terminal.type(key)
        terminal.expect(f"got {number} direct")
    os.kill(wrapper, signal.SIGRTMIN)
    assert terminal.prompt() == 0
    assert terminal.text.count("got ") == 3


def test_ctrl_c_ends_a_shell_loop(rig):
    terminal = rig.terminal()
    loop = f"for i in 1 2; do berthctl lease -- {shlex.join(rig.job())}; done"
    terminal.enter("bash", "-c", loop)
    terminal.expect(r"ready \d+")
    terminal.type("\x03")
    terminal.expect("came back")
    assert terminal.prompt() == 130
    assert terminal.text.count("ready ") == 1


def test_ctrl_z_bg_and_fg(rig):
    terminal = rig.terminal()
    terminal.enter(
        "berthctl", "lease", "--", "sh", "-c", "echo ready $$; read x; echo got $x; exit 6"
    )
    job = int(terminal.expect(r"ready (\d+)\r")[1])
    terminal.type("\x1a")
    assert terminal.prompt() == 128 + signal.SIGTSTP
    assert process_state(job) == "T"
    assert rig.leases()[0]["state"] == "active"

    # In the background, its read from the terminal stops it again.
    terminal.type("bg; wait %1\n")
    assert terminal.prompt() == 128 + signal.SIGTTIN
    terminal.enter("fg")
    terminal.enter("hello")
    terminal.expect("got hello")
    assert terminal.prompt() == 6


def test_a_job_that_ignores_ctrl_z_stays_in_the_foreground(rig):
    terminal = rig.terminal()
    script = "trap '' TSTP; echo ready $$; read x; exit 6"
    terminal.enter("berthctl", "lease", "--", "sh", "-c", script)
    terminal.expect(r"ready \d+\r")
    terminal.type("\x1a")
    terminal.expect(r"\^Z")
    terminal.enter("go")
    assert terminal.prompt() == 6


def test_a_waiter_can_be_sent_to_the_background(rig):
    holder = rig.holder()
    terminal = rig.terminal()
    terminal.enter("berthctl", "lease", "--", "sh", "-c", "exit 6")
    terminal.expect("waiting: ")
    terminal.type("\x1a")
    terminal.prompt()
    terminal.type("bg; wait %1\n")
    holder.finish()
    assert terminal.prompt() == 6


def test_an_interactive_shell_can_be_the_job(rig):
    terminal = rig.terminal()
    terminal.enter(
        "berthctl", "lease", "--as", "inner", "--", "env", "PS1=<$?>$ ", "bash", "--norc"
    )
    terminal.prompt()
    terminal.enter("sh", "-c", "echo in $BERTH_LEASE; exec cat")
    terminal.expect("in inner-1")
    terminal.type("\x03")
    assert terminal.prompt() == 130
    terminal.enter("exit", "9")
    terminal.expect("came back")
    assert terminal.prompt() == 9


def test_closing_the_terminal_ends_the_job_and_the_lease(rig):
    terminal = rig.terminal()
    terminal.enter("exec", "berthctl", "lease", "--", *rig.host.job("--for=forever"))
    terminal.expect(r"ready \d+")
    terminal.hang_up()
    assert terminal.process.wait() == 128 + signal.SIGHUP
    assert rig.leases() == []


def test_a_waiting_job_is_not_lost_when_nobody_reads_berthctls_messages(rig):
    holder = rig.holder()
    waiter = rig.waiter()
    waiter.process.stderr.close()

    holder.finish()
    waiter.ready()
    assert waiter.finish() == 0
