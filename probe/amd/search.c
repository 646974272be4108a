#include "probe/amd/search.h"

/* Page tables come and go by a few pages at a time. Where such noise keeps leading to searches that
 * find nothing, the slack grows, up to half the default tolerance of a release. */
#define SLACK_MIN_BYTES ((int64_t)(256 * KIB))
#define SLACK_MAX_BYTES ((int64_t)(8 * MIB))

/* A search misses a descriptor that is passed to a process which it has already looked at. So a
 * search that explained nothing is repeated once, after this long. */
#define SECOND_LOOK_USEC USEC_PER_SEC

struct unexplained unexplained_in(const struct reading *reading) {
    struct unexplained result = {0};

    for (enum pool pool = 0; pool < N_POOLS; pool++) {
        int64_t baseline = reading_baseline(reading, pool);
        if (baseline != BASELINE_UNKNOWN)
            result.bytes[pool] = baseline;
    }
    return result;
}

/* Returns the most by which `a` is above `b` in either pool. */
static int64_t excess(struct unexplained a, struct unexplained b) {
    int64_t vram = a.bytes[POOL_VRAM] - b.bytes[POOL_VRAM];
    int64_t gtt = a.bytes[POOL_GTT] - b.bytes[POOL_GTT];

    return MAX(vram, gtt);
}

static int64_t distance(struct unexplained a, struct unexplained b) {
    return MAX(excess(a, b), excess(b, a));
}

static void accept_level(struct search_plan *plan, usec_t now_usec) {
    if (!plan->ever_finished)
        plan->last = plan->lowest = plan->now;
    else if (excess(plan->at_start, plan->now) > plan->slack_bytes)
        plan->slack_bytes = SLACK_MIN_BYTES; /* the search explained something */
    else if (distance(plan->now, plan->last) > SLACK_MAX_BYTES)
        plan->second_look_usec = now_usec + SECOND_LOOK_USEC;
    else if (distance(plan->now, plan->last) > plan->slack_bytes)
        plan->slack_bytes = MIN(2 * plan->slack_bytes, SLACK_MAX_BYTES);

    plan->last = plan->now;
    for (enum pool pool = 0; pool < N_POOLS; pool++)
        plan->lowest.bytes[pool] = MIN(plan->lowest.bytes[pool], plan->now.bytes[pool]);
    plan->ever_finished = true;
}

/* Bytes that arrived during a search may belong to a process that it had already passed, which
 * calls for another. But only for one, or an unreadable process could keep searches going. */
static void conclude_search(struct search_plan *plan, usec_t now_usec) {
    plan->just_finished = false;
    plan->outrun = !plan->outrun && excess(plan->now, plan->at_start) > plan->slack_bytes;
    if (!plan->outrun)
        accept_level(plan, now_usec);
}

void search_plan_observe(struct search_plan *plan, struct unexplained now, bool force,
                         usec_t now_usec) {
    plan->now = now;
    plan->slack_bytes = MAX(plan->slack_bytes, SLACK_MIN_BYTES);
    if (plan->just_finished)
        conclude_search(plan, now_usec);
    else
        plan->forced |= force;

    /* At the lowest level that was ever searched, no bytes are left for an unknown client to
     * hold. */
    if (plan->ever_finished && distance(now, plan->lowest) <= plan->slack_bytes) {
        plan->last = plan->lowest;
        plan->second_look_usec = 0;
    }
    plan->covered =
        plan->ever_finished && !plan->forced && excess(now, plan->last) <= plan->slack_bytes;
    plan->due = !plan->covered || distance(now, plan->last) > plan->slack_bytes ||
                (plan->second_look_usec > 0 && now_usec >= plan->second_look_usec);
    plan->running &= plan->due;
}

void search_plan_started(struct search_plan *plan) {
    plan->running = true;
    plan->at_start = plan->now;
}

void search_plan_finished(struct search_plan *plan) {
    plan->due = plan->running = plan->forced = false;
    plan->just_finished = true;
    plan->second_look_usec = 0;
}
