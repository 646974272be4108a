/* Decides when to search /proc for clients, from the bytes in each pool that no known client
 * explains. It makes no system calls.
 *
 * The kernel's own buffers are always unexplained. So a search is due only when the unexplained
 * bytes move to a level that has not been searched. A fall counts as well as a rise, since a new
 * client's bytes can arrive while a dead process's larger ones leave. */
#pragma once

#include "probe/reading.h"

struct unexplained {
    int64_t bytes[N_POOLS]; /* negative when clients claim more than the counter shows */
};

/* A zeroed struct has never searched. */
struct search_plan {
    bool due;     /* a search should start, or go on */
    bool covered; /* nothing has risen past what a finished search saw */

    bool forced, running, just_finished, ever_finished, outrun;
    struct unexplained now, at_start, last, lowest;
    int64_t slack_bytes;
    usec_t second_look_usec; /* 0 if none is planned */
};

struct unexplained unexplained_in(const struct reading *reading);

void search_plan_observe(struct search_plan *plan, struct unexplained now, bool force,
                         usec_t now_usec);
void search_plan_started(struct search_plan *plan);
void search_plan_finished(struct search_plan *plan);
