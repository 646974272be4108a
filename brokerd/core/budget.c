#include "brokerd/core/budget.h"

static uint64_t host_bytes_held(const struct lease *lease) {
    return lease_host_bytes(lease) + lease->used_bytes[POOL_GTT];
}

/* The driver does not say which GTT buffers wanted VRAM. So GTT counts as spilled only as far as
 * it passes the host budget, and only once the carve-out has been too full for the VRAM budget. */
static uint64_t spilled_bytes(const struct lease *lease) {
    const struct request *request = &lease->request;
    uint64_t beyond_bytes = saturating_sub(host_bytes_held(lease), request->host_needs_bytes);
    uint64_t owed_bytes = saturating_sub(request->needs_bytes, lease->used_bytes[POOL_VRAM]);

    return lease->spills ? MIN(MIN(beyond_bytes, owed_bytes), lease->used_bytes[POOL_GTT]) : 0;
}

struct budget budget_used(const struct lease *lease) {
    uint64_t spilled = spilled_bytes(lease);

    return (struct budget){lease_held_bytes(lease, POOL_VRAM) + spilled,
                           host_bytes_held(lease) - spilled};
}

struct budget budget_unclaimed(const struct lease *lease) {
    struct budget used = budget_used(lease);

    return (struct budget){
        saturating_sub(lease->request.needs_bytes, used.vram_bytes),
        saturating_sub(lease->request.host_needs_bytes, used.host_bytes + lease_lent_bytes(lease))};
}

const char *budget_source(const struct request *request) {
    if (request->vram_learned || request->host_learned)
        return "learned";
    if (request->needs_bytes == 0 && request->host_needs_bytes == 0)
        return NULL;
    return request->estimated ? "estimated" : "stated";
}

static bool passes(const struct core *core, uint64_t used_bytes, uint64_t budget_bytes) {
    return budget_bytes > 0 &&
           saturating_sub(used_bytes, budget_bytes) > core->policy->tolerance_bytes;
}

static bool passes_vram(const struct core *core, const struct lease *lease) {
    return passes(core, budget_used(lease).vram_bytes, lease->request.needs_bytes);
}

static bool passes_host(const struct core *core, const struct lease *lease) {
    return passes(core, budget_used(lease).host_bytes, lease->request.host_needs_bytes);
}

bool budget_covers_host(const struct core *core, const struct lease *lease) {
    if (lease->request.host_needs_bytes > 0)
        return !passes(core, budget_used(lease).host_bytes + lease_lent_bytes(lease),
                       lease->request.host_needs_bytes);

    /* With only a VRAM budget, it is covered while all that it has in GTT has spilled from that. */
    return spilled_bytes(lease) > 0 && !passes_vram(core, lease) &&
           spilled_bytes(lease) == lease->used_bytes[POOL_GTT] &&
           spilled_bytes(lease) > lease_host_bytes(lease);
}

const char *budget_explain(const struct core *core, const struct lease *lease,
                           char out[static REASON_SIZE]) {
    const struct request *request = &lease->request;
    struct budget used = budget_used(lease);
    bool vram = passes_vram(core, lease);
    int size = snprintf(out, REASON_SIZE, "holds ");

    if (vram)
        size +=
            snprintf(out + size, REASON_SIZE - (size_t)size, "%s of VRAM, over its budget of %s",
                     FORMAT_BYTES(used.vram_bytes), FORMAT_BYTES(request->needs_bytes));
    if (passes_host(core, lease) || !vram)
        (void)snprintf(out + size, REASON_SIZE - (size_t)size,
                       "%s%s of host RAM, over its budget of %s", vram ? ", and " : "",
                       FORMAT_BYTES(used.host_bytes), FORMAT_BYTES(request->host_needs_bytes));
    return out;
}

/* Whoever allocates last finds the carve-out full, so it counts for each lease with VRAM to take.
 */
static void note_spilling(struct core *core, struct lease *lease) {
    const struct pool_reading *vram = &lease->card->reading.pools[POOL_VRAM];
    uint64_t wanted_bytes = vram->used_bytes;

    if (lease->spills || !lease->card->info.apu ||
        lease->used_bytes[POOL_VRAM] >= lease->request.needs_bytes)
        return;

    LIST_FOREACH(struct lease, other, &core->granted, granted_link)
        if (other->card == lease->card && lease_is_on_card(other))
            wanted_bytes +=
                saturating_sub(other->request.needs_bytes, other->used_bytes[POOL_VRAM]);
    if (wanted_bytes <= vram->total_bytes)
        return;

    lease->spills = true;
    core_touch(core, lease);
}

void budget_review(struct core *core, struct lease *lease) {
    const struct request *request = &lease->request;
    char detail[REASON_SIZE];

    if (!lease_is_on_card(lease))
        return;
    note_spilling(core, lease);

    /* An exclusive lease's estimate covers its worker only, and is no promise about its job. */
    bool over = (request->share || !request->estimated) &&
                (passes_vram(core, lease) || passes_host(core, lease));
    if (over == lease->over_budget)
        return;

    lease->over_budget = over;
    core_touch(core, lease);
    if (!over)
        return;

    struct budget used = budget_used(lease);
    core->counters.over_budget++;
    CORE_REPORT(core, "lease.over_budget", lease,
                .bytes = passes_vram(core, lease) ? used.vram_bytes : used.host_bytes,
                .detail = budget_explain(core, lease, detail));
}
