/* Scratch buffers hold what the kernels of one operation pass to one another. All operations share
 * them, so each is as large as its largest use. */
#pragma once

#include "common/macro.h"

enum scratch {
    SCRATCH_BATCH,        /* struct batch_state */
    SCRATCH_PAGE_TABLES,  /* see page_table_of(); it lasts from batch to batch */
    SCRATCH_HALVES,       /* half_rows.values */
    SCRATCH_HALF_SCALES,  /* half_rows.scales */
    SCRATCH_PRODUCT,      /* a router's scores, or the experts' outputs before they are mixed */
    SCRATCH_LIST_RUNS,    /* expert_lists.runs */
    SCRATCH_LIST_SLOTS,   /* expert_lists.slots */
    SCRATCH_SPLIT_VALUES, /* attention_arguments.split_values */
    SCRATCH_SPLIT_STATES, /* attention_arguments.split_states */
    SCRATCH_KEYS,         /* the results of select_top's passes before the last */
    SCRATCH_DELTA_TERMS,  /* delta_arguments.terms */
    N_SCRATCH,
};

struct scratch_sizes {
    uint64_t bytes[N_SCRATCH];
};

static inline void scratch_need(struct scratch_sizes *sizes, enum scratch which, uint64_t bytes) {
    sizes->bytes[which] = MAX(sizes->bytes[which], bytes);
}
