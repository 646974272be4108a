/* Budgets: the VRAM and the host RAM that a lease has said it will take. docs/sharing.md gives the
 * rules. A budget of 0 is no budget. */
#pragma once

#include "brokerd/core/state.h"

struct budget {
    uint64_t vram_bytes;
    uint64_t host_bytes; /* GTT included */
};

/* What its members hold. VRAM that has spilled into GTT counts as VRAM. */
struct budget budget_used(const struct lease *lease);
/* What it has been promised and has not taken. */
struct budget budget_unclaimed(const struct lease *lease);
/* "stated", "estimated" or "learned"; NULL if the request has no budget. */
const char *budget_source(const struct request *request);

/* Whether the lease has a budget for host RAM and is within it, with its borrowers. */
bool budget_covers_host(const struct core *core, const struct lease *lease);
/* Compares the lease's use with its budget, after each reading. */
void budget_review(struct core *core, struct lease *lease);
/* "holds 20 GiB of VRAM, over its budget of 2 GiB". Returns `out`. */
const char *budget_explain(const struct core *core, const struct lease *lease,
                           char out[static REASON_SIZE]);
