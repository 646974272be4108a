"""Takes each rule out of a copy of the core in turn, and expects the simulation to object.

Usage: mutants.py 'COMPILER FLAGS' LIBRARIES OBJECTS DESKTOP-OBJECTS SHARING-OBJECTS
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

STEPS = 20_000_000
DESKTOP_LEASES = 1000

# The rule, its file, its text with any white space, and what takes its place.
MUTANTS = [
    (
        "only a reading begun after the end frees a lease",
        "release.c",
        "card_has_reading_since(lease->card, lease->ended_stamp) && lease->card->reading.stable",
        "card_has_reading(lease->card) && lease->card->reading.stable",
    ),
    ("a model gets a card that holds it", "fit.c", "if (bytes[pool] > limit_bytes)", "if (false)"),
    ("a model has its card's budget", "fit.c", "if (lease->card ||", "if (true ||"),
    ("only a stable reading frees", "release.c", "&& lease->card->reading.stable", ""),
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
        "&& member->exited_stamp < lease->card->reading_stamp",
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
        """if (lease->excess_bytes[pool] > allowed_bytes +
               baseline_above(0, lease->rise_bytes[!pool]))""",
    ),
    (
        "outsiders' private bytes are taken off",
        "probe/reading.c",
        "used_bytes - private_bytes - shared_bytes;",
        "used_bytes - shared_bytes;",
    ),
    (
        "shared bytes are taken off",
        "probe/reading.c",
        "used_bytes - private_bytes - shared_bytes;",
        "used_bytes - private_bytes;",
    ),
    (
        "shared bytes are taken off only once",
        "probe/reading.c",
        "shared_bytes = MAX(shared_bytes, (int64_t)memory->shared_bytes[pool]);",
        "shared_bytes += memory->shared_bytes[pool];",
    ),
    ("only a stable reading gives a baseline", "readings.c", "|| !card->reading.stable", ""),
    (
        "a higher baseline waits for the search",
        "baseline.c",
        "pool < card_guarded_pools(card) && !card->reading.searched",
        "false",
    ),
    (
        "a rise that departing clients explain is not saved",
        "excess.c",
        "baseline_after_departures(card, pool)",
        "card->baseline[pool]",
    ),
    (
        "departures outlive a restart",
        "baseline.c",
        "= *departure; card->unsaved = true;",
        "= *departure;",
    ),
    (
        "the saved baseline falls to a lower one",
        "excess.c",
        "if (confirmed == 0)",
        "if (true)",
    ),
    (
        "the baseline is not retaken after a restart",
        "queue.c",
        "if (lease_is_ending(lease)) lease->ended_stamp",
        """lease->saved_baseline[0] = lease->saved_baseline[1] = BASELINE_UNKNOWN;
           if (lease_is_ending(lease)) lease->ended_stamp""",
    ),
    ("an overtaken reading is dropped", "readings.c", "stamp < card->reading_stamp ||", ""),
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
    ("the host has the RAM", "gate.c", "if (!is_gated_on_host(waiter, card))", "if (true)"),
    ("nobody passes a waiter", "admission.c", "if (!*line_end(waiter, card))", "if (true)"),
    (
        "a waiter's client must be there",
        "admission.c",
        "if (waiter->client != CLIENT_PRESENT)",
        "if (0)",
    ),
    # Endings.
    (
        "a release ends a lease",
        "ending.c",
        "lease->released_stamp = lease->released_stamp ?: core_stamp(core);",
        "",
    ),
    (
        "a lease ends with its last member",
        "ending.c",
        "!is_kept(lease) && has_no_member(core, lease)",
        "false",
    ),
    (
        "a lease outlives its client while a member lives",
        "ending.c",
        "&& has_no_member(core, lease)",
        "",
    ),
    (
        "a scan comes before the last member's exit counts",
        "ending.c",
        "core_members_are_known(core, lease, MAX(lease->last_exit_stamp, lease->client_stamp))",
        "true",
    ),
    (
        "a scan that hangs is tried again",
        "members.c",
        "core_is_due(core, lease->scan_begun_usec, SCAN_RETRY_USEC)",
        "false",
    ),
    (
        "a connection keeps a lease",
        "ending.c",
        "return !lease->request.supervised &&",
        "return false &&",
    ),
    (
        "an owner or a ttl keeps a lease",
        "ending.c",
        "if (lease_is_durable(lease) || lease->request.follows)",
        "if (lease->request.follows)",
    ),
    ("a ttl ends a lease", "ending.c", "if (timed_out) ending_expire(core, lease);", ""),
    (
        "an owner's exit ends a lease",
        "ending.c",
        'its owner exited"); ending_expire(core, lease);',
        'its owner exited");',
    ),
    (
        "a working member keeps an expired lease",
        "ending.c",
        "= find_working_member(lease);",
        "= NULL;",
    ),
    (
        "a client has time to come back",
        "ending.c",
        "|| !core_is_due(core, since_usec, patience_usec)",
        "",
    ),
    (
        "a client that stays away is given up",
        "ending.c",
        "lease->client != CLIENT_EXPECTED ||",
        "true ||",
    ),
    (
        "a waiter leaves with its client",
        "ending.c",
        "state == CLIENT_GONE && !lease->grant_sent",
        "false",
    ),
    (
        "a waiter leaves with its job",
        "ending.c",
        "lease->request.supervised && !lease_find_live_member(lease)",
        "false",
    ),
    (
        "a member that uses the CPU keeps an expired lease",
        "ending.c",
        "member->busy_until_usec > lease->scanned_usec",
        "false",
    ),
    (
        "a stopped lease outlasts its members",
        "ending.c",
        "if (lease->stepped_in) return !core_signal_objection(lease, member, lease->request.uid);",
        "",
    ),
    # Signals.
    (
        "stop drains a running lease",
        "stopping.c",
        'drain_begin(core, lease, DRAIN_STOP, "stopped on request");',
        ";",
    ),
    (
        "the broker stops a job that has no client",
        "stopping.c",
        "lease->client == CLIENT_GONE || lease->peer_stopped",
        "lease->peer_stopped",
    ),
    (
        "the broker stops a job whose client is suspended",
        "stopping.c",
        "|| lease->peer_stopped",
        "",
    ),
    (
        "the broker leaves a drain to a live client",
        "stopping.c",
        "|| lease->peer_stopped",
        "|| true",
    ),
    (
        "a stated deadline is enforced",
        "stopping.c",
        "saturating_add(request->drain_max_usec, request->grace_usec)",
        "USEC_INFINITY",
    ),
    (
        "a stated deadline includes the drain's own time",
        "stopping.c",
        "saturating_add(request->drain_max_usec, request->grace_usec)",
        "request->grace_usec",
    ),
    (
        "a client that states no deadline is overruled",
        "stopping.c",
        "lease->drain >= DRAIN_MAX_TIME &&",
        "false &&",
    ),
    (
        "SIGKILL follows SIGTERM",
        "stopping.c",
        "{SIGKILL, lease->kill_uid}",
        "{SIGTERM, lease->kill_uid}",
    ),
    (
        "SIGKILL waits for the grace",
        "stopping.c",
        "saturating_add(lease->stop_signal_usec, kill_delay_usec)",
        "core->now_usec",
    ),
    (
        "a signal waits for a scan",
        "stopping.c",
        "|| lease->scanned_stamp < lease->signals[0].stamp",
        "",
    ),
    (
        "a stop goes from the top down",
        "stopping.c",
        "!has_live_parent(lease, member) ||",
        "true ||",
    ),
    (
        "an interactive shell's editor is spared",
        "members.c",
        "lease->request.owner_is_interactive &&",
        "false &&",
    ),
    # Borrowing.
    ("a holder's second request queues", "lending.c", "!enclosures[i].same_holder &&", ""),
    ("a member's request borrows", "lending.c", "lease_set_parent(waiter, lender);", ""),
    (
        "it borrows from the innermost lease",
        "lending.c",
        "!is_inside(found, enclosures[i].lease)",
        "!found",
    ),
    ("an owner's own request queues", "lending.c", "owner_counts ||", "true ||"),
    (
        "a request for another card borrows nothing",
        "lending.c",
        "request_accepts(&waiter->request, &lender->card->info)",
        "true",
    ),
    # Drains.
    ("a pinned lease does not yield", "drain.c", "held->pinned ||", ""),
    (
        "a lease yields to no lower priority",
        "drain.c",
        "wanted->priority < held->priority",
        "false",
    ),
    ("a lease keeps its minimum turn", "drain.c", "held->min_turn_usec", "0"),
    ("a passive request drains no busy lease", "drain.c", "if (wanted->passive)", "if (false)"),
    (
        "max-time drains a lease",
        "drain.c",
        "if (core_is_due(core, lease->turn_began_usec, limit_usec))",
        "if (0)",
    ),
    # Parking.
    ("nothing parks on an APU", "parking.c", "card && card->info.apu", "false"),
    ("a lender or a borrower does not park", "parking.c", "if (nested)", "if (false)"),
    ("a parked engine has shrunk", "parking.c", "kept < lease->unparked_bytes ||", "true ||"),
    ("a parked lease gives way when the host is short", "parking.c", "core->headroom_low ||", ""),
    (
        "a lease stays parked only so long",
        "parking.c",
        "lease->request.park_ttl_usec))\n        drain_begin",
        "USEC_INFINITY)) drain_begin",
    ),
]

# The same for the rules that matter on a desktop, with the check that must fail.
BUSY, STILL = "stuck_for_no_cause_when_busy", "stuck_for_no_cause_when_still"
SMALL_LEAK, LARGE_LEAK = "passed_64_mib_when_still", "passed_2_gib_when_busy"
IN_A_ROW = "most_in_a_row_losing_256_mib"
DESKTOP_MUTANTS = [
    (
        "the baseline may be negative",
        "baseline.c",
        "card->baseline[pool] = baseline;",
        "card->baseline[pool] = MAX(baseline, 0);",
        SMALL_LEAK,
    ),
    (
        "a change in shared bytes is doubt",
        "doubt.c",
        "distance((int64_t)before->shared_bytes[pool], (int64_t)after->shared_bytes[pool])",
        "0",
        BUSY,
    ),
    (
        "a shared buffer that changes pools is doubt",
        "doubt.c",
        "bytes += MIN(displaced, shared_bytes);",
        "",
        BUSY,
    ),
    (
        "private memory is no doubt",
        "doubt.c",
        "MIN(displaced, shared_bytes)",
        "displaced",
        "passed_64_mib_beside_a_computing_program",
    ),
    (
        "with no shared figure, any change is doubt",
        "doubt.c",
        "if (before->shared_unknown || after->shared_unknown)",
        "if (false)",
        BUSY,
    ),
    (
        "doubt is measured from the grant",
        "excess.c",
        "doubt_needs_figures(&client->memory) &&",
        "false &&",
        SMALL_LEAK,
    ),
    (
        "a hidden compositor puts all in doubt",
        "excess.c",
        "lease->saw_hidden_compositor ? max_bytes :",
        "",
        BUSY,
    ),
    (
        "doubt has a cap",
        "excess.c",
        "MIN(bytes, max_bytes)",
        "bytes; ((struct policy *)core->policy)->doubt_max_bytes = 4 * GIB",
        LARGE_LEAK,
    ),
    (
        "only a fall beyond the doubt lowers the saved baseline",
        "excess.c",
        "uint64_t excused = lease->doubt_bytes;",
        "uint64_t excused = 0;",
        "stuck_for_no_cause_with_videos",
    ),
    (
        "only a fall that two readings show lowers it",
        "excess.c",
        "MIN(fall, lease->unconfirmed_fall_bytes[pool])",
        "fall",
        STILL,
    ),
    (
        "a fall that may be half of a move does not lower it",
        "excess.c",
        "if (lease->saw_screen) excused",
        "if (false) excused",
        STILL,
    ),
    (
        "a reading that may show a transient buffer grants nothing",
        "baseline.c",
        "|| card_needs_confirming(card)",
        "",
        STILL,
    ),
    (
        "a transient buffer is no departure",
        "baseline.c",
        "card->transient_bytes[pool]) : 0",
        "0) : 0",
        STILL,
    ),
    (
        "a window that closes is no departure",
        "baseline.c",
        "excuse_departures(core, card);",
        "",
        STILL,
    ),
    (
        "a move is no leak",
        "excess.c",
        "int64_t moved = lease->saw_screen ?",
        "int64_t moved = false ?",
        STILL,
    ),
    (
        "only an equal fall makes a move",
        "doubt.c",
        "if (distance(rise, fall) > slack_bytes) return 0;",
        "",
        "passed_128_mib_as_vram_fell",
    ),
    (
        "a residual in doubt must have stopped falling",
        "release.c",
        "lease->excess_fell_usec + DOUBT_SETTLE_USEC",
        "0",
        "freed_while_memory_was_returning",
    ),
    (
        "losses add up",
        "release.c",
        "return !carried_is_too_much(core, lease);",
        "return true;",
        IN_A_ROW,
    ),
    (
        "a later fall comes off the sum",
        "carried.c",
        "carried.sum_bytes = MIN(carried.sum_bytes, baseline_above(start, carried.origin));",
        "",
        "stuck_though_each_loss_came_back",
    ),
    (
        "a write-off clears the sum",
        "carried.c",
        "if (outcome == OUTCOME_WRITTEN_OFF)",
        "if (false)",
        "stuck_again_after_a_write_off",
    ),
    (
        "the sum outlives a restart",
        "carried.c",
        "card->unsaved |=",
        "bool unsaved =",
        f"{IN_A_ROW}_when_still",
    ),
]

SHARING_MUTANTS = [
    (
        "what neighbours were promised is not free",
        "gate.c",
        "return stays && charged ?",
        "return false ?",
    ),
    (
        "VRAM that spills is charged to the host",
        "gate.c",
        "return card->info.apu ? vram_shortfall(core, waiter, card) : 0;",
        "return 0;",
    ),
    (
        "a sharer never runs beside an exclusive lease",
        "gate.c",
        "(lease_is_sized(holder) && lease_is_sized(waiter))) continue;",
        "lease_is_sized(waiter)) continue;",
    ),
    (
        "a sharer's memory must be back, beside neighbours too",
        "release.c",
        "note_least_excess(core, lease);",
        "if (core_has_sharer(core, lease->card)) return true;",
    ),
    ("only a lease that yields goes ahead", "admission.c", "&& !waiter->request.pinned;", ";"),
    (
        "nobody goes ahead of a waiter that drains would let in",
        "admission.c",
        "&& drain_cannot_help(core, waiter, card)",
        "",
    ),
    (
        "a waiter that lacks RAM does not keep the card idle",
        "admission.c",
        "&& drain_cannot_help(core, waiter, card)",
        "&& false",
    ),
    ("a lease that went ahead has no min-turn", "drain.c", "|| holder->went_ahead ?", "?"),
    ("an idle server has its patience", "drain.c", "patience(core, held))", "0)"),
    ("an idle server's patience ends", "drain.c", "patience(core, held))", "USEC_INFINITY)"),
    (
        "an engine that yielded gets the card back from an idle server",
        "drain.c",
        "may_return_over(held, wanted) ?",
        "false ?",
    ),
    (
        "two idle engines do not take the card from each other",
        "drain.c",
        "(passive->has_work || !holder_returns)",
        "true",
    ),
    (
        "a fair queue puts light users first",
        "order.c",
        "return a->use_seconds < b->use_seconds;",
        "return a->number < b->number;",
    ),
    (
        "a fair queue is put in order again",
        "order.c",
        "n_moves += move_up(core, leader);",
        ";",
    ),
    (
        "a new priority moves a waiter",
        "queue.c",
        "order_insert(core, lease); core->whole_queue_usec = 0;",
        "",
    ),
    (
        "the host is read more often near the floor",
        "host.c",
        "return MIN(MAX(usec, INTERVAL_MIN_USEC), INTERVAL_MAX_USEC);",
        "return INTERVAL_MAX_USEC;",
    ),
    (
        "the guard waits for its floor",
        "guard.c",
        "core->host.immediate_bytes >= core->policy->guard_bytes)",
        "!core->headroom_low)",
    ),
    ("the guard spares a lease within its budget", "guard.c", "&& !is_covered(core, lease)", ""),
    (
        "the guard spares a lease that has held still",
        "guard.c",
        "saturating_sub(core->now_usec, GROWTH_WINDOW_USEC)",
        "0",
    ),
    (
        "the guard spares a lease when an outsider took more",
        "guard.c",
        "return killable_bytes > (charge->fall_bytes - excused_bytes) / 2;",
        "return true;",
    ),
    (
        "the guard takes several runaways together",
        "guard.c",
        "return killable_bytes >",
        "return charge->growth_bytes >",
    ),
    (
        "growth within a budget hides no runaway",
        "guard.c",
        "? promised_bytes : 0;",
        "? 0 : 0;",
    ),
    (
        "the guard kills the innermost lease",
        "guard.c",
        "if (lease->has_lent)",
        "if (lease->parent) return 0; if (false)",
    ),
    (
        "ordinary growth is left to free swap",
        "guard.c",
        "&& core->host.swap_free_bytes <= core->policy->tolerance_bytes",
        "",
    ),
    (
        "ordinary growth counts when there is no swap",
        "guard.c",
        "core->host.swap_free_bytes <= core->policy->tolerance_bytes",
        "false",
    ),
    (
        "free swap never delays a kill for GTT",
        "guard.c",
        "&& core->host.gtt_immediate_bytes <",
        "&& !core->host.swap_free_bytes && core->host.gtt_immediate_bytes <",
    ),
    ("one victim at a time", "guard.c", "awaits_victim(core) ||", ""),
    ("idle leases leave under the floor", "guard.c", "drain_idle_leases(core);", ";"),
    ("only if they will queue again", "guard.c", "&& lease->request.requeues", ""),
]


def mutate(source, old, new):
    pattern = r"\s+".join(map(re.escape, old.split()))
    mutated, count = re.subn(pattern, lambda _: new, source)
    if count != 1:
        sys.exit(f"mutants.py: the core has {count} places with: {old}")
    return mutated


def main(compiler, libraries, simulation, desktop_simulation, sharing_simulation):
    def build_and_run(program, inputs, flags):
        subprocess.run(shlex.split(f"{compiler} -o {program} {inputs} {libraries}"), check=True)
        return subprocess.run([program, *flags], capture_output=True, text=True)

    def is_caught(mutant):
        rule, name, old, new, *check = mutant
        source = Path(name) if "/" in name else Path("brokerd/core", name)
        stepped = sharing_simulation if mutant in SHARING_MUTANTS else simulation
        objects = desktop_simulation if check else stepped
        flags = (
            ["--leases", str(DESKTOP_LEASES), "--check", *check]
            if check
            else ["--steps", str(STEPS)]
        )

        with tempfile.TemporaryDirectory() as directory:
            copy, program = Path(directory, source.name), Path(directory, "mutant")
            copy.write_text(mutate(source.read_text(), old, new))
            # The copy comes first, so the linker has no use for the archive's own object.
            run = build_and_run(program, f"{copy} {objects}", flags)
            caught = run.returncode == 1 and run.stdout.startswith('{"check"' if check else "seed")

            # A seed that the real core fails too would catch every mutant.
            if caught and not check:
                seed = run.stdout.split()[1].rstrip(",")
                caught = build_and_run(program, objects, ["--seed", seed]).returncode == 0

        print(f"{'caught' if caught else 'MISSED'}  {rule}\n        {run.stdout.strip()}")
        return caught

    wanted = [
        mutant
        for mutant in MUTANTS + DESKTOP_MUTANTS + SHARING_MUTANTS
        if os.environ.get("RULE", "") in mutant[0]
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return 0 if all(list(pool.map(is_caught, wanted))) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
