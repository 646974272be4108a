/* The guard kills a lease that is taking the host's last RAM. No kernel limit bounds a job's GTT,
 * and the OOM killer cannot see it. docs/sharing.md gives the rule. */
#include "brokerd/core/internal.h"

/* A lease that takes this much cannot hide behind a fall that came earlier in the window, or behind
 * neighbours that grow within their budgets. */
#define SURGE_BYTES GIB
/* A victim's memory is taken to be on its way back until it has not fallen for this long. */
#define RETURN_PATIENCE_USEC USEC_PER_SEC
/* A figure for ordinary memory that is older than this does not go into a sample. */
#define MEASUREMENT_AGE_MAX_USEC (250 * USEC_PER_MSEC)

/* A job on several cards is watched through its first lease, which has its budget. */
bool guard_watches(const struct core *core, const struct lease *lease) {
    return core->policy->guard != GUARD_OFF && lease_is_running(lease) && !lease->request.vfio &&
           !lease->request.follows;
}

/* Only what a kill would free: a shell's lease spares the processes that never used the GPU. */
static uint64_t ordinary_bytes(const struct lease *lease) {
    uint64_t bytes = 0;

    for (const struct member *m = lease->members; m < lease->members + lease->n_members; m++)
        if (!m->exited_stamp && m->host_bytes != BYTES_UNKNOWN &&
            (m->worker || !core_signal_objection(lease, m, lease->request.uid)))
            bytes += m->host_bytes;
    return bytes;
}

void guard_begin(const struct core *core, struct lease *lease) {
    const struct reading *reading = &lease->card->reading;
    bool starts_empty = lease->n_grants == 1 && (lease->request.supervised || !lease->n_members);
    struct growth_sample sample = {core->now_usec, reading->host.immediate_bytes, 0,
                                   starts_empty ? 0 : BYTES_UNKNOWN};

    for (size_t i = 0; i < reading->n_clients; i++)
        if (usage_is_members(reading, &reading->clients[i], lease))
            sample.gtt_bytes += reading->clients[i].memory.resident_bytes[POOL_GTT];
    growth_add(&lease->growth, sample);
}

void guard_sample(const struct core *core, struct lease *lease, const struct reading *reading) {
    bool measured = core->now_usec - lease->measured_usec <= MEASUREMENT_AGE_MAX_USEC;

    growth_add(&lease->growth,
               (struct growth_sample){
                   reading ? reading->began_usec : core->now_usec,
                   reading ? reading->host.immediate_bytes : core->host.immediate_bytes,
                   reading ? lease->used_bytes[POOL_GTT] : BYTES_UNKNOWN,
                   measured ? ordinary_bytes(lease) : BYTES_UNKNOWN,
               });
}

void core_take_routine_scan(struct core *core, struct lease *lease, uint64_t stamp) {
    lease->measured_stamp = stamp;
    lease->measured_usec = core->now_usec;
    for (size_t i = 0; i < lease->n_members; i++)
        lease->members[i].lent = false;
    usage_mark_lent(core, lease);
    growth_complete(&lease->growth, ordinary_bytes(lease));
    core_touch(core, NULL);
}

static int64_t change(uint64_t before_bytes, uint64_t now_bytes) {
    return before_bytes == BYTES_UNKNOWN ? 0 : (int64_t)now_bytes - (int64_t)before_bytes;
}

/* With its borrowers. The kernel can swap ordinary memory out, but never GTT. In a container, GTT
 * comes from the machine's RAM, which may be ample while the container's is not. */
static uint64_t total_growth(const struct core *core, const struct lease *lease,
                             usec_t since_usec) {
    const struct growth_sample *sample =
        lease->request.follows ? NULL : growth_first_since(&lease->growth, since_usec);
    int64_t bytes = 0;

    if (sample && core->host.gtt_immediate_bytes < core->policy->guard_bytes)
        bytes += change(sample->gtt_bytes, lease->used_bytes[POOL_GTT]);
    if (sample && core->host.swap_free_bytes <= core->policy->tolerance_bytes)
        bytes += change(sample->ordinary_bytes, ordinary_bytes(lease));
    return (uint64_t)MAX(bytes, 0);
}

static uint64_t own_growth(const struct core *core, const struct lease *lease, usec_t since_usec) {
    uint64_t bytes = total_growth(core, lease, since_usec);

    if (lease->has_lent)
        LIST_FOREACH(struct lease, borrower, &core->granted, granted_link)
            if (lease_enclosing(borrower) == lease)
                bytes = saturating_sub(bytes, total_growth(core, borrower, since_usec));
    return bytes;
}

/* A borrower with no budget of its own is covered by its lender's. */
static bool is_covered(const struct core *core, const struct lease *lease) {
    const struct lease *budgeted = lease;

    while (budgeted->request.host_needs_bytes == 0 && lease_enclosing(budgeted))
        budgeted = lease_enclosing(budgeted);
    return budget_covers_host(core, budgeted);
}

static bool may_kill(const struct core *core, const struct lease *lease) {
    return guard_watches(core, lease) && lease->drain != DRAIN_GUARD && !is_covered(core, lease);
}

struct charge {
    struct lease *lease;
    usec_t since_usec;
    uint64_t growth_bytes, fall_bytes;
};

/* Whether the fall since the sample is mostly the work of leases that may be killed, and this one
 * has taken the most of them. Memory that came back meanwhile does not make the fall smaller. */
static bool is_to_blame(const struct core *core, struct charge *charge,
                        const struct growth_sample *sample) {
    uint64_t all_bytes = 0, killable_bytes = 0, promised_bytes = 0;

    LIST_FOREACH(struct lease, lease, &core->granted, granted_link) {
        uint64_t bytes = own_growth(core, lease, sample->usec);

        all_bytes += bytes;
        promised_bytes += is_covered(core, lease) ? bytes : 0;
        if (!may_kill(core, lease))
            continue;
        if (bytes > charge->growth_bytes)
            return false;
        killable_bytes += bytes;
    }
    charge->fall_bytes =
        MAX(saturating_sub(sample->headroom_bytes, core->host.immediate_bytes), all_bytes);
    uint64_t excused_bytes = charge->growth_bytes > SURGE_BYTES ? promised_bytes : 0;
    return killable_bytes > (charge->fall_bytes - excused_bytes) / 2;
}

/* The charge's lease is NULL if this one is not to blame. */
static struct charge examine(const struct core *core, struct lease *lease) {
    const struct growth *growth = &lease->growth;
    const struct growth_sample *first =
        growth_first_since(growth, saturating_sub(core->now_usec, GROWTH_WINDOW_USEC));

    for (const struct growth_sample *sample = first;
         sample && sample < growth->samples + growth->n_samples; sample++) {
        struct charge charge = {lease, sample->usec, own_growth(core, lease, sample->usec)};

        if (charge.growth_bytes > (sample == first ? core->policy->tolerance_bytes : SURGE_BYTES) &&
            is_to_blame(core, &charge, sample))
            return charge;
    }
    return (struct charge){0};
}

static struct charge choose_victim(const struct core *core) {
    struct charge worst = {0};

    LIST_FOREACH(struct lease, lease, &core->granted, granted_link) {
        struct charge charge = may_kill(core, lease) ? examine(core, lease) : (struct charge){0};

        if (charge.growth_bytes > worst.growth_bytes)
            worst = charge;
    }
    return worst;
}

static uint64_t unreturned_bytes(const struct lease *lease) {
    return lease->used_bytes[POOL_GTT] + lease->excess_bytes[POOL_GTT] + ordinary_bytes(lease);
}

/* Whether the last victim's memory is on its way back, or the host has not been read since. */
static bool awaits_victim(struct core *core) {
    struct guard_victim *victim = &core->victim;

    if (!victim->number)
        return core->host_stamp < victim->settled_stamp;

    LIST_FOREACH(struct lease, lease, &core->granted, granted_link) {
        if (lease->number != victim->number)
            continue;
        if (unreturned_bytes(lease) < victim->bytes)
            victim->fell_usec = core->now_usec;
        victim->bytes = unreturned_bytes(lease);
        if (!core_is_due(core, victim->fell_usec, RETURN_PATIENCE_USEC))
            return true;
    }
    *victim = (struct guard_victim){.settled_stamp = core_stamp(core)};
    return true;
}

static const char *explain_charge(const struct core *core, const struct charge *charge,
                                  char out[static REASON_SIZE]) {
    const struct lease *lease = charge->lease;
    uint64_t budget_bytes = lease->request.host_needs_bytes;

    (void)snprintf(out, REASON_SIZE,
                   "the host had %s of RAM left, under guard-mib (%s). Of the %s that went in %s, "
                   "%s took %s. It held %s of GTT and %s of other RAM, with %s%s",
                   FORMAT_BYTES(core->host.immediate_bytes),
                   FORMAT_BYTES(core->policy->guard_bytes), FORMAT_BYTES(charge->fall_bytes),
                   FORMAT_DURATION(saturating_sub(core->now_usec, charge->since_usec)), lease->id,
                   FORMAT_BYTES(charge->growth_bytes), FORMAT_BYTES(lease->used_bytes[POOL_GTT]),
                   FORMAT_BYTES(ordinary_bytes(lease)), budget_bytes ? "a budget of " : "no budget",
                   budget_bytes ? FORMAT_BYTES(budget_bytes) : "");
    return out;
}

static void act_on(struct core *core, const struct charge *charge) {
    struct lease *lease = charge->lease;
    char figures[REASON_SIZE], detail[2 * REASON_SIZE];

    if (core->policy->guard == GUARD_WARN) {
        if (lease->guard_warned)
            return;
        lease->guard_warned = true;
        (void)snprintf(detail, sizeof(detail), "with guard = on it would have been killed: %s",
                       explain_charge(core, charge, figures));
        CORE_REPORT(core, "guard.warned", lease, .bytes = charge->growth_bytes, .detail = detail);
        return;
    }

    drain_begin(core, lease, DRAIN_GUARD, "killed by the guard: %s",
                explain_charge(core, charge, figures));
    stopping_kill_now(core, lease);
    core->victim = (struct guard_victim){lease->number, unreturned_bytes(lease), core->now_usec};
    core->counters.guard_kills++;
    CORE_REPORT(core, "guard.killed", lease, .bytes = charge->growth_bytes,
                .detail = lease->reason);
}

/* A lease on a discrete card is let in again whatever the headroom, so it would only restart. */
static void drain_idle_leases(struct core *core) {
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (lease->idle && lease->request.requeues && !lease->request.pinned &&
            lease->client == CLIENT_PRESENT && lease->state == LEASE_ACTIVE &&
            (lease->card->info.apu || lease->request.host_needs_bytes > 0))
            drain_begin(core, lease, DRAIN_EVICT,
                        "it is idle, and host headroom is %s, under the floor of %s",
                        FORMAT_BYTES(host_machine_headroom(&core->host)),
                        FORMAT_BYTES(core->policy->headroom_bytes));
}

void guard_advance(struct core *core) {
    if (core->policy->guard == GUARD_ON && core->headroom_low)
        drain_idle_leases(core);
    if (awaits_victim(core) || core->host.immediate_bytes >= core->policy->guard_bytes)
        return;

    struct charge charge = choose_victim(core);
    if (charge.lease)
        act_on(core, &charge);
}
