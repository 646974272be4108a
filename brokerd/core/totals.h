/* What all the leases on a card hold together. A borrower's processes are mostly its lender's
 * members too, so the leases' own figures cannot be added up. */
#pragma once

#include "brokerd/core/state.h"

struct card_totals {
    uint64_t leased_bytes[N_POOLS];   /* what members hold */
    uint64_t residual_bytes[N_POOLS]; /* what ended leases have not given back */
};

struct card_totals totals_on_card(const struct core *core, const struct core_card *card);
