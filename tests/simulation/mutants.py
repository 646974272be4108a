"""Takes each rule out of a copy of the core in turn, and expects the simulation to object.

Usage: mutants.py 'COMPILER FLAGS' 'OBJECTS LIBRARIES'
"""

import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

STEPS = 20_000_000

# The rule, its file, its text with any white space, and what takes its place.
MUTANTS = [
    (
        "only a reading begun after the end frees a lease",
        "release.c",
        "has_reading_since(lease, lease->ended_stamp) && lease->gpu->reading.stable",
        "gpu_has_reading(lease->gpu) && lease->gpu->reading.stable",
    ),
    ("only a stable reading frees", "release.c", "&& lease->gpu->reading.stable", ""),
    ("no member holds memory", "usage.c", "member->holds |= member->bytes[pool] > 0;", ""),
    ("no member has a context open", "usage.c", "member->holds = process->has_context;", ""),
    (
        "no member that held has become unreadable",
        "lease.c",
        "if (member->has_held && member->unreadable)",
        "if (false)",
    ),
    (
        "a member that exits during a reading is no outsider",
        "usage.c",
        "&& member->exited_stamp < lease->gpu->reading_stamp",
        "",
    ),
    (
        "VRAM is back",
        "release.c",
        "if (lease->excess_bytes[pool] > allowed_bytes)",
        "if (pool != POOL_VRAM && lease->excess_bytes[pool] > allowed_bytes)",
    ),
    (
        "GTT is back",
        "release.c",
        "if (lease->excess_bytes[pool] > allowed_bytes)",
        "if (pool != POOL_GTT && lease->excess_bytes[pool] > allowed_bytes)",
    ),
    (
        "a fall in one pool does not pay for the other",
        "release.c",
        "if (lease->excess_bytes[pool] > allowed_bytes)",
        """if (lease->excess_bytes[pool] > allowed_bytes + saturating_sub(
               lease->saved_baseline[!pool], lease->gpu->baseline[!pool]))""",
    ),
    (
        "outsiders' private bytes are taken off",
        "baseline.c",
        "return private_bytes + shared_bytes;",
        "return shared_bytes;",
    ),
    (
        "shared bytes are taken off",
        "baseline.c",
        "return private_bytes + shared_bytes;",
        "return private_bytes;",
    ),
    (
        "shared bytes are taken off only once",
        "baseline.c",
        "shared_bytes = MAX(shared_bytes, reading->clients[i].shared_bytes[pool]);",
        "shared_bytes += reading->clients[i].shared_bytes[pool];",
    ),
    ("only a stable reading gives a baseline", "readings.c", "|| !gpu->reading.stable", ""),
    (
        "a higher baseline waits for the search",
        "baseline.c",
        "pool < gpu_guarded_pools(gpu) && !gpu->reading.searched",
        "false",
    ),
    (
        "a rise that departing clients explain is not saved",
        "baseline.c",
        "baseline_after_departures(gpu, pool);",
        "gpu->baseline[pool];",
    ),
    (
        "departures outlive a restart",
        "baseline.c",
        "= *departure; gpu->departures_changed = true;",
        "= *departure;",
    ),
    (
        "the saved baseline falls to a lower one",
        "baseline.c",
        "uncharged < lease->saved_baseline[pool]",
        "lease->saved_baseline[pool] == BYTES_UNKNOWN",
    ),
    (
        "the baseline is not retaken after a restart",
        "core.c",
        "if (lease_is_ending(lease)) lease->ended_stamp",
        """lease->saved_baseline[0] = lease->saved_baseline[1] = BYTES_UNKNOWN;
           if (lease_is_ending(lease)) lease->ended_stamp""",
    ),
    ("an overtaken reading is dropped", "readings.c", "stamp < gpu->reading_stamp ||", ""),
    (
        "a stale reading admits nobody",
        "readings.c",
        "<= READING_STALE_USEC",
        "<= USEC_INFINITY",
    ),
    (
        "an ended lease blocks until it is freed",
        "gate.c",
        "holder->state != LEASE_PARKED",
        "holder->state < LEASE_PARKED",
    ),
    (
        "a stuck lease goes on blocking",
        "gate.c",
        "holder->state != LEASE_PARKED",
        "holder->state != LEASE_PARKED && holder->state != LEASE_STUCK",
    ),
    ("the host has the RAM", "gate.c", "if (!gate_host_admits(core, waiter, gpu, 0))", "if (0)"),
    ("nobody passes a waiter", "admission.c", "if (ahead)", "if (false)"),
]


def mutate(source, old, new):
    pattern = r"\s+".join(map(re.escape, old.split()))
    mutated, count = re.subn(pattern, lambda _: new, source)
    if count != 1:
        sys.exit(f"mutants.py: the core has {count} places with: {old}")
    return mutated


def main(compiler, inputs):
    survivors = 0
    with tempfile.TemporaryDirectory() as directory:
        for rule, name, old, new in MUTANTS:
            copy, program = Path(directory, name), Path(directory, "mutant")
            copy.write_text(mutate(Path("brokerd/core", name).read_text(), old, new))
            # The copy comes first, so the linker has no use for the archive's own object.
            command = [*shlex.split(compiler), "-o", program, copy, *shlex.split(inputs)]
            subprocess.run(command, check=True)

            run = subprocess.run([program, "--steps", str(STEPS)], capture_output=True, text=True)
            caught = run.returncode == 1 and run.stdout.startswith("seed")
            survivors += not caught
            print(f"{'caught' if caught else 'MISSED'}  {rule}\n        {run.stdout.strip()}")
    return 1 if survivors else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
