#include "gateway/upstream/room.h"

#include "common/text.h"

/* Without min-turn, a model's turn is a multiple of the time that it took to load. So at most about
 * a fifth of the time goes to loading, however the requests alternate. */
#define TURN_LOADS 4
#define TURN_MIN_USEC USEC_PER_SEC
#define TURN_MAX_USEC USEC_PER_MINUTE
/* Within its turn, a model that is between two requests is not taken for idle at once. */
#define QUIET_DIVISOR 10
#define MIN_TURN_QUIET_USEC (5 * USEC_PER_SEC)
/* The time for the broker to act on memory that has come back, before another model has to go. */
#define SETTLE_USEC (500 * USEC_PER_MSEC)

static bool holds_memory(const struct upstream *upstream) {
    return upstream->state >= UPSTREAM_STARTING || upstream->lease.loading;
}

static bool is_in_use(const struct upstream *upstream) {
    return upstream->n_running > 0 || upstream_has_waiters(upstream);
}

static usec_t waiting_since(const struct upstream *upstream) {
    return CONTAINER_OF(upstream->waiters.next, struct upstream_waiter, link)->since_usec;
}

static bool needs_room(const struct upstream *claimant, struct list *upstreams) {
    const struct upstream_turn *turn = &claimant->turn;

    if (claimant->state != UPSTREAM_QUEUED || claimant->lease.loading ||
        !upstream_has_waiters(claimant))
        return false;
    LIST_FOREACH(struct upstream, other, upstreams, link)
        if (holds_memory(other) && (turn->lacks_memory || streq(turn->behind, other->lease.id)))
            return true;
    return false;
}

/* The one whose request has waited longest, so that no model starves. */
static struct upstream *find_claimant(struct list *upstreams) {
    struct upstream *found = NULL;

    LIST_FOREACH(struct upstream, upstream, upstreams, link)
        if (needs_room(upstream, upstreams) &&
            (!found || waiting_since(upstream) < waiting_since(found)))
            found = upstream;
    return found;
}

/* From when on a loaded model may be made to leave for the claimant. */
static usec_t turn_end_usec(const struct upstream *upstream, const struct upstream *claimant) {
    const struct upstream_turn *turn = &upstream->turn;
    usec_t length_usec = upstream->entry->min_turn_usec, quiet_usec = MIN_TURN_QUIET_USEC;

    if (length_usec == USEC_INFINITY) {
        length_usec = MIN(MAX(TURN_LOADS * (turn->ready_usec - turn->granted_usec), TURN_MIN_USEC),
                          TURN_MAX_USEC);
        /* If it has not been used since the claimant asked, one client is going from model to
         * model. */
        quiet_usec =
            upstream->last_used_usec > waiting_since(claimant) ? length_usec / QUIET_DIVISOR : 0;
    }

    usec_t end_usec = saturating_add(turn->ready_usec, length_usec);
    return is_in_use(upstream) ? end_usec : MIN(end_usec, upstream->last_used_usec + quiet_usec);
}

/* Of two that may leave, an idle one goes before a busy one. Of idle ones the least recently used
 * goes, and of busy ones the one that has had the longest turn. */
static bool leaves_before(const struct upstream *a, const struct upstream *b) {
    if (is_in_use(a) != is_in_use(b))
        return !is_in_use(a);
    return is_in_use(a) ? a->turn.ready_usec < b->turn.ready_usec
                        : a->last_used_usec < b->last_used_usec;
}

static usec_t choose_leaver(struct list *upstreams, const struct upstream *claimant, usec_t now,
                            struct upstream **ret) {
    usec_t next_usec = USEC_INFINITY;
    bool only_kept = true;

    LIST_FOREACH(struct upstream, upstream, upstreams, link)
        only_kept &= !holds_memory(upstream) || upstream->entry->keep;

    LIST_FOREACH(struct upstream, upstream, upstreams, link) {
        if (upstream->state != UPSTREAM_READY || (upstream->entry->keep && !only_kept))
            continue;

        usec_t end_usec = turn_end_usec(upstream, claimant);
        if (now < end_usec)
            next_usec = MIN(next_usec, end_usec);
        else if (!*ret || leaves_before(upstream, *ret))
            *ret = upstream;
    }
    return next_usec;
}

usec_t make_room(struct list *upstreams, usec_t now) {
    struct upstream *claimant = find_claimant(upstreams), *leaver = NULL;
    usec_t settled_usec = 0;

    LIST_FOREACH(struct upstream, upstream, upstreams, link) {
        upstream->held_back = claimant && upstream->state == UPSTREAM_UNLOADED &&
                              upstream->last_cause == LEAVE_ROOM &&
                              upstream->released_usec > waiting_since(claimant);
        if (holds_memory(upstream) && upstream->turn.leaving != LEAVE_NONE)
            settled_usec = USEC_INFINITY;
        else if (claimant && upstream->released_usec > claimant->turn.asked_usec)
            settled_usec = MAX(settled_usec, upstream->released_usec + SETTLE_USEC);
    }
    if (!claimant || now < settled_usec)
        return claimant ? settled_usec : USEC_INFINITY;

    usec_t next_usec = choose_leaver(upstreams, claimant, now, &leaver);
    if (!leaver)
        return next_usec;
    upstream_log(leaver, LOG_INFO, "making room for %s", claimant->entry->name);
    upstream_leave(leaver, LEAVE_ROOM);
    return 0;
}
