/* Whose bytes are whose: the members' of each lease, and the stowaways'. */
#include "brokerd/core/internal.h"
#include "common/array.h"
#include "common/text.h"

bool usage_is_members(const struct reading *reading, const struct gpu_client *client,
                      const struct lease *lease) {
    for (size_t i = 0; i < client->n_holders; i++)
        if (lease_find_member(lease, reading->processes[client->holders[i]].id))
            return true;
    return false;
}

/* Also drops the members that had exited before the reading began. */
static void reset_members(struct lease *lease) {
    size_t n_kept = 0;

    for (size_t i = 0; i < lease->n_members; i++) {
        struct member *member = &lease->members[i];

        if (member->exited_stamp && member->exited_stamp < lease->card->reading_stamp)
            continue;
        member->holds = member->unreadable = false;
        member->bytes[POOL_VRAM] = member->bytes[POOL_GTT] = 0;
        lease->members[n_kept++] = *member;
    }
    lease->n_members = n_kept;
}

static void note_processes(struct lease *lease, const struct reading *reading) {
    for (size_t i = 0; i < reading->n_processes; i++) {
        const struct gpu_process *process = &reading->processes[i];
        struct member *member = lease_find_member(lease, process->id);
        if (!member)
            continue;

        TEXT_COPY(member->name, process->name);
        member->holds = process->has_context;
        member->unreadable = process->unobserved;
        /* A reading gives the RSS, in which forks count their common pages again. */
        if (lease->n_members == 1)
            member->host_bytes = process->host_bytes;
    }

    for (size_t i = 0; i < reading->n_suspects; i++) {
        struct member *member = lease_find_member(lease, reading->suspects[i]);
        if (member)
            member->unreadable = true;
    }
}

static void note_client(struct lease *lease, const struct reading *reading,
                        const struct gpu_client *client) {
    for (size_t i = 0; i < client->n_holders; i++) {
        struct member *member = lease_find_member(lease, reading->processes[client->holders[i]].id);
        if (!member)
            continue;

        for (int pool = 0; pool < N_POOLS; pool++) {
            member->bytes[pool] += client->memory.resident_bytes[pool];
            member->holds |= member->bytes[pool] > 0;
        }
    }
}

void usage_mark_lent(const struct core *core, struct lease *lease) {
    if (!lease->has_lent)
        return;

    LIST_FOREACH(struct lease, borrower, &core->granted, granted_link)
        for (size_t i = 0; lease_enclosing(borrower) == lease && i < borrower->n_members; i++) {
            struct member *member = lease_find_member(lease, borrower->members[i].id);
            if (member)
                member->lent = true;
        }
}

void usage_attribute(struct core *core, struct lease *lease) {
    const struct reading *reading = &lease->card->reading;
    struct process_usage usage = {0};

    reset_members(lease);
    note_processes(lease, reading);
    usage_mark_lent(core, lease);

    for (size_t i = 0; i < reading->n_clients; i++) {
        const struct gpu_client *client = &reading->clients[i];
        if (!usage_is_members(reading, client, lease))
            continue;

        struct process_usage own = {0};
        process_usage_add(&own, &client->memory);
        note_client(lease, reading, client);
        for (int pool = 0; pool < N_POOLS; pool++) {
            usage.private_bytes[pool] += own.private_bytes[pool];
            usage.shared_bytes[pool] = MAX(usage.shared_bytes[pool], own.shared_bytes[pool]);
        }
    }

    for (int pool = 0; pool < N_POOLS; pool++) {
        lease->used_bytes[pool] = usage.private_bytes[pool] + usage.shared_bytes[pool];
        if (lease->used_bytes[pool] > lease->peak_bytes[pool]) {
            lease->peak_bytes[pool] = lease->used_bytes[pool];
            core_touch(core, lease);
        }
    }
    lease->sampled |= lease_is_running(lease);
    lease->host_peak_bytes = MAX(lease->host_peak_bytes, lease_host_bytes(lease));

    for (size_t i = 0; i < lease->n_members; i++)
        if (lease->members[i].holds && !lease->members[i].has_held) {
            lease->members[i].has_held = true;
            core_touch(core, lease);
        }
}

/* With no card, a lease on any counts. */
static bool is_leased(const struct core *core, const struct core_card *card, struct process_id id) {
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if ((!card || lease->card == card) && lease_find_member(lease, id))
            return true;
    return false;
}

static uint64_t stowaway_bytes(const struct stowaway *stowaway) {
    uint64_t bytes = 0;

    for (int pool = 0; pool < N_POOLS; pool++)
        bytes += stowaway->usage.private_bytes[pool] + stowaway->usage.shared_bytes[pool];
    return bytes;
}

/* HIP opens every card, whichever one it is told to use. So a member of a lease on another card is
 * a stowaway here only for memory above the tolerance. */
static bool only_looks_in(const struct core *core, const struct stowaway *stowaway) {
    return stowaway_bytes(stowaway) <= core->policy->tolerance_bytes &&
           is_leased(core, NULL, stowaway->process.id);
}

static const struct stowaway *find_stowaway(const struct stowaway *stowaways, size_t n,
                                            struct process_id id) {
    for (size_t i = 0; i < n; i++)
        if (process_id_equal(stowaways[i].process.id, id))
            return &stowaways[i];
    return NULL;
}

static void report_stowaway(struct core *core, const struct core_card *card, const char *kind,
                            const struct stowaway *stowaway) {
    CORE_REPORT(core, kind, .card = card, .pid = stowaway->process.id.pid,
                .bytes = stowaway_bytes(stowaway), .detail = stowaway->process.name);
}

/* Takes over `found`. */
static void replace_stowaways(struct core *core, struct core_card *card, struct stowaway *found,
                              size_t n_found) {
    for (size_t i = 0; i < card->n_stowaways; i++)
        if (!find_stowaway(found, n_found, card->stowaways[i].process.id))
            report_stowaway(core, card, "squatter.gone", &card->stowaways[i]);

    for (size_t i = 0; i < n_found; i++) {
        const struct stowaway *known =
            find_stowaway(card->stowaways, card->n_stowaways, found[i].process.id);

        found[i].seen_usec = known ? known->seen_usec : core->now_usec;
        if (!known) {
            core->counters.stowaways++;
            report_stowaway(core, card, "squatter.appeared", &found[i]);
        }
    }

    free(card->stowaways);
    card->stowaways = found;
    card->n_stowaways = n_found;
}

/* The kernel keeps only the first 15 bytes of a process's name, so a longer name in the list
 * matches by those. */
static bool is_allowed(const char *list, const char name[static 16]) {
    if (text_matches_any(list, name))
        return true;

    for (const char *item = list; strlen(name) == 15 && !isempty(item);
         item += strcspn(item, ",")) {
        item += strspn(item, ", \t");
        if (strncasecmp(item, name, 15) == 0)
            return true;
    }
    return false;
}

int usage_find_stowaways(struct core *core, struct core_card *card) {
    const struct reading *reading = &card->reading;
    size_t n_found = 0;

    _cleanup_free_ bool *leased = calloc(reading->n_processes + 1, sizeof(*leased));
    _cleanup_free_ struct stowaway *found = calloc(reading->n_processes + 1, sizeof(*found));
    if (!leased || !found)
        return -ENOMEM;

    for (size_t i = 0; i < reading->n_processes; i++)
        leased[i] = is_leased(core, card, reading->processes[i].id);

    for (size_t i = 0; i < reading->n_processes; i++) {
        struct stowaway stowaway = {.process = reading->processes[i]};

        if (reading_charge_outsider(reading, leased, i, &stowaway.usage) &&
            !only_looks_in(core, &stowaway) &&
            !contexts_is_idle(core, card, stowaway.process.id, stowaway_bytes(&stowaway)) &&
            !is_allowed(core->policy->allowed_names, stowaway.process.name))
            found[n_found++] = stowaway;
    }

    replace_stowaways(core, card, TAKE_PTR(found), n_found);
    return 0;
}

const struct stowaway *usage_find_contender(const struct core *core, const struct core_card *card) {
    for (size_t i = 0; i < card->n_stowaways; i++) {
        const struct stowaway *stowaway = &card->stowaways[i];

        /* On an APU a compute context can hold managed memory, which shows in neither pool. */
        if (stowaway_bytes(stowaway) > core->policy->tolerance_bytes ||
            (card->info.apu && stowaway->process.has_context))
            return stowaway;
    }
    return NULL;
}
