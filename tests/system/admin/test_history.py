"""Lease history: what is recorded, how much is kept, and the three ways to print it."""

import csv
import json
import shutil
import subprocess

from harness.broker import BERTHCTL, wait_until
from harness.host import GIB, REPOSITORY


def history(broker, *flags):
    command = [BERTHCTL, "history", *flags]
    return subprocess.run(command, env=broker.environment, capture_output=True, text=True)


def records(broker):
    return json.loads(history(broker, "--json").stdout)


def finish_lease(broker, engine="job", **fields):
    with broker.acquire(engine, **fields) as holder:
        holder.send("release").expect("freed")
    return holder.lease


def wait_for_record(broker, lease):
    return wait_until(lambda: next((r for r in records(broker) if r["lease"] == lease), None))


def test_a_lease_is_on_record_after_a_restart(host, broker):
    holder = broker.acquire("train")
    job = host.start_outsider(gtt=2 * GIB)
    holder.send("attach", pid=job.pid, ack=True).expect("attached")
    broker.wait_for_lease(holder.lease, gtt_used=2 * GIB)
    job.kill()
    holder.send("release").expect("freed")
    record = wait_for_record(broker, holder.lease)

    broker.restart()
    assert records(broker) == [record]
    expected = {"format": 1, "engine": "train", "gtt_peak": 2 * GIB, "outcome": "freed"}
    assert expected.items() <= record.items()
    assert record["held_seconds"] > 0
    assert holder.lease in history(broker).stdout


def test_it_stays_within_its_space_and_keeps_the_newest(host, start_broker):
    broker = start_broker(host, "--history-mib", "4K")
    leases = [finish_lease(broker) for _ in range(40)]
    wait_for_record(broker, leases[-1])

    kept = [record["lease"] for record in records(broker)]
    assert len(kept) > 4
    assert kept == leases[-len(kept) :]
    assert sum(path.stat().st_size for path in broker.state_dir.glob("history*")) <= 4096
    assert len(json.loads(history(broker, "--json", "--last", "2").stdout)) == 2


def test_names_stay_text_in_a_spreadsheet_and_a_terminal(broker):
    wait_for_record(broker, finish_lease(broker, '=1+1,"x"', command=" @cmd\n\x1b[2J"))

    (row,) = csv.DictReader(history(broker, "--csv").stdout.splitlines())
    assert row["engine"] == '\'=1+1,"x"'
    assert row["command"] == "' @cmd\\x0a\\x1b[2J"
    assert float(row["held_seconds"]) >= 0


def test_format_1_opens_whole_and_a_torn_line_costs_no_other(broker):
    stored = broker.state_dir / "history.jsonl"
    shutil.copy(REPOSITORY / "fixtures/stored/history-1.jsonl", stored)
    old = [json.loads(line) for line in stored.read_text().splitlines()]
    with stored.open("a") as file:
        file.write('{"lease":"torn')
    new = wait_for_record(broker, finish_lease(broker))

    assert records(broker) == [*old, new]
    assert "skipped 1 damaged line" in history(broker).stderr


def test_filters_and_totals(broker):
    def record(user, name, day, held, **more):
        row = {"format": 1, "lease": f"{name}-{day}", "engine": name, "user": user}
        row |= {
            "uid": len(user),
            "held_seconds": held,
            "ended_at": f"2020-03-{day:02}T12:00:00.000000Z",
        }
        return json.dumps(row | more) + "\n"

    (broker.state_dir / "history.jsonl").write_text(
        record("ann", "fit", 1, 10, exit_status=3)
        + record("bert", "fit2", 5, 100)
        + record("bert", "test", 9, 50, parent="fit2-5")
        + record("ann", "eval", 13, 5)
    )

    def chosen(*flags):
        return [row["lease"] for row in json.loads(history(broker, "--json", *flags).stdout)]

    assert chosen("--user", "ann") == chosen("--user", "3") == ["fit-1", "eval-13"]
    assert chosen("--name", "fit*", "--last", "1") == ["fit2-5"]
    assert chosen("--since", "2020-03-03", "--until", "2020-03-11 08:00") == ["fit2-5", "test-9"]
    assert chosen("--since", "1h") == []
    assert history(broker, "--since", "lately").returncode == 2
    assert "exit 3" in history(broker).stdout
    totals = history(broker, "--totals", "--csv").stdout.splitlines()
    assert totals[1:] == ['"bert",4,2,0,0,100', '"ann",3,2,1,0,15']


def test_a_long_history_comes_out_whole_past_a_run_of_zeros(broker):
    lines = [json.dumps({"format": 1, "lease": f"a-{n}"}).encode() + b"\n" for n in range(30000)]
    lines.insert(100, bytes(600000) + b"\n")
    (broker.state_dir / "history.jsonl").write_bytes(b"".join(lines))
    assert [row["lease"] for row in records(broker)] == [f"a-{n}" for n in range(30000)]
