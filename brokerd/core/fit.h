/* What a waiter would take on a given card. A model's weights are host RAM on an APU and VRAM on a
 * discrete card, so one request has different budgets on each. */
#pragma once

#include "brokerd/core/budget.h"

struct budget fit_budget(const struct lease *lease, const struct core_card *card);
/* The part of its host budget that an LXC container's limit applies to, which GTT is not. */
uint64_t fit_process_bytes(const struct lease *lease, const struct core_card *card);
/* The part of its host budget that is known to be GTT, which has a ceiling of its own. */
uint64_t fit_gtt_bytes(const struct lease *lease, const struct core_card *card);

/* -EFBIG if its model is too large for the card, however empty. -ENODEV if HIP cannot see it. */
int fit_check_model(const struct lease *waiter, const struct core_card *card, struct error *error);
