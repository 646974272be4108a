/* When a lease ends: on its client's word, with its last member, or with its owner or its ttl. */
#include "brokerd/core/internal.h"

/* How long a client has to come back after the broker's restart. An absent waiter holds up the
 * queue, so it gets less. */
#define WAITER_RETURN_USEC (5 * USEC_PER_SEC)
#define HOLDER_RETURN_USEC (10 * USEC_PER_SEC)

void ending_end(struct core *core, struct lease *lease, const char *why) {
    if (lease->state == LEASE_WAITING)
        queue_refuse(core, lease, REFUSAL_CANCELLED, "cancelled: %s", why);
    if (!lease_is_running(lease))
        return;

    lease->state = LEASE_RELEASING;
    lease->ended_usec = core->now_usec;
    lease->ended_stamp = core_stamp(core);
    lease->park = PARK_NONE;
    lease->overdue = false;
    lease->card->reading_wanted = true;
    order_remove(core, lease);
    list_remove(&lease->granted_link);
    list_insert_before(&core->granted, &lease->granted_link);

    queue_pass_on_waiters(core, lease);
    order_note_end(core, lease);
    baseline_forget_departures(lease);
    core_touch(core, lease);
    CORE_REPORT(core, "lease.released", lease, .detail = why);
}

void ending_expire(struct core *core, struct lease *lease) {
    if (!lease_is_running(lease) || lease->expired_stamp)
        return;

    lease->expired_stamp = core_stamp(core);
    core_touch(core, lease);
}

void core_change_ttl(struct core *core, struct lease *lease, usec_t ttl_usec) {
    char detail[REASON_SIZE];

    (void)snprintf(detail, sizeof(detail), "its ttl is now %s", FORMAT_DURATION(ttl_usec));
    lease->request.ttl_usec = saturating_add(lease_held_usec(lease, core->now_usec), ttl_usec);
    if (!lease->owner_exited && !lease->stepped_in) {
        lease->expired_stamp = lease->expiry_scanned_stamp = 0;
        lease->overdue = lease->ttl_ran_out = false;
    }
    core_touch(core, lease);
    CORE_REPORT(core, "lease.changed", lease, .detail = detail);
}

void core_owner_exited(struct core *core, struct lease *lease) {
    lease->owner_exited = true;
    if (lease->state == LEASE_WAITING)
        ending_end(core, lease, "its owner exited");
    ending_expire(core, lease);
}

void core_worker_failed(struct core *core, struct lease *lease, const char *why) {
    if (!lease->grant_sent)
        ending_end(core, lease, why);
}

void core_client_changed(struct core *core, struct lease *lease, enum client_state state) {
    bool was_present = lease->client == CLIENT_PRESENT;

    if (state == CLIENT_PRESENT && lease->client == CLIENT_EXPECTED)
        core->returned_usec = core->now_usec;
    lease->client = state;
    lease->client_usec = core->now_usec;
    lease->client_stamp = core_stamp(core);
    lease->peer_exited = lease->peer_stopped = false;
    lease->orphan_reported = state == CLIENT_GONE && !was_present;
    core_touch(core, lease);

    /* The client left before the grant was sent, so nobody knows the lease's id. */
    if (state == CLIENT_GONE && !lease->grant_sent)
        ending_end(core, lease,
                   was_present ? "its client went away" : "its client did not come back");
}

void core_peer_seen(struct core *core, struct lease *lease, enum peer_state state) {
    if (lease->peer_exited != (state == PEER_EXITED) ||
        lease->peer_stopped != (state == PEER_STOPPED))
        core_touch(core, NULL);
    lease->peer_exited = state == PEER_EXITED;
    lease->peer_stopped = state == PEER_STOPPED;
}

void core_grant_sent(_unused_ struct core *core, struct lease *lease) {
    lease->grant_sent = true;
}

void core_client_said(struct core *core, struct lease *lease, enum client_word word) {
    switch (word) {
    case SAID_IDLE:
    case SAID_BUSY:
        if (!lease->idle)
            lease->idle_usec = core->now_usec;
        lease->idle = word == SAID_IDLE;
        core_touch(core, NULL);
        break;
    case SAID_FINISHED:
        lease->finished = true;
        break;
    case SAID_RELEASE:
    case SAID_RELEASE_KEEPING_CONTEXT:
        lease->keeps_context |= word == SAID_RELEASE_KEEPING_CONTEXT;
        if (lease->state == LEASE_WAITING)
            ending_end(core, lease, "it was released");
        lease->released_stamp = lease->released_stamp ?: core_stamp(core);
        core_touch(core, lease);
        break;
    }
}

static void give_up_on_client(struct core *core, struct lease *lease) {
    usec_t patience_usec = lease->card ? HOLDER_RETURN_USEC : WAITER_RETURN_USEC;
    /* Thousands of clients take a while to reattach, so the wait goes on while others are
     * returning. */
    usec_t since_usec = MAX(lease->client_usec, core->returned_usec);

    if (lease->client != CLIENT_EXPECTED || !core_is_due(core, since_usec, patience_usec))
        return;
    core_client_changed(core, lease, CLIENT_GONE);
    lease->orphan_reported = false;
}

void ending_review_waiter(struct core *core, struct lease *lease) {
    if (lease->state != LEASE_WAITING)
        return;

    give_up_on_client(core, lease);
    if (lease->request.supervised && !lease_find_live_member(lease))
        ending_end(core, lease, "its job has exited");
}

/* Whether something other than its members keeps the lease from ending. */
static bool is_kept(const struct lease *lease) {
    if (lease_is_durable(lease) || lease->request.follows)
        return true;
    if (lease->client == CLIENT_PRESENT)
        return !lease->request.supervised && !(lease->peer_exited && lease->job.pid);
    return lease->client == CLIENT_EXPECTED && !lease->job.pid;
}

/* A member may have left a child that no scan has found yet. */
static bool has_no_member(struct core *core, struct lease *lease) {
    return !lease_find_live_member(lease) &&
           core_members_are_known(core, lease, MAX(lease->last_exit_stamp, lease->client_stamp));
}

static void note_orphan(struct core *core, struct lease *lease) {
    /* Nobody would wake a parked lease, so it must not keep a place in the queue. */
    queue_withdraw(core, lease);

    /* The scan finds the descendants while they still have their parents. */
    if (lease_is_durable(lease) || lease->orphan_reported ||
        !core_members_are_known(core, lease, lease->client_stamp))
        return;

    const struct member *member = lease_find_live_member(lease);
    lease->orphan_reported = member != NULL;
    if (member && !lease_job_has_exited(lease))
        CORE_REPORT(core, "lease.orphaned", lease, .pid = member->id.pid,
                    .detail = "its client has gone, and the lease lasts while its members do");
}

static bool uses_gpu(const struct member *member) {
    return !member->worker && (member->holds || (member->has_held && member->unreadable));
}

/* Under an interactive shell that still lives, what a person runs there is no part of the job. */
static bool is_working(const struct lease *lease, const struct member *member) {
    if (uses_gpu(member))
        return true;
    if (lease->stepped_in)
        return !core_signal_objection(lease, member, lease->request.uid);
    if (member->worker || member->exited_stamp ||
        (lease->request.owner_is_interactive && !lease->owner_exited))
        return false;
    return member->busy_until_usec == 0 || member->busy_until_usec > lease->scanned_usec;
}

static const struct member *find_working_member(const struct lease *lease) {
    for (size_t i = 0; i < lease->n_members; i++)
        if (is_working(lease, &lease->members[i]))
            return &lease->members[i];
    return NULL;
}

/* Has the members scanned and the card read once more, because what was known may be out of date.
 */
static void check_again(struct core *core, struct lease *lease) {
    lease->expired_stamp = core_stamp(core);
    lease->expiry_scanned_stamp = 0;
    core_touch(core, NULL);
}

static void keep_overdue(struct core *core, struct lease *lease, const struct member *member) {
    if (!uses_gpu(member) && !lease->stepped_in && core_is_due(core, member->busy_until_usec, 0))
        check_again(core, lease);
    if (lease->overdue || lease->stepped_in)
        return;

    lease->overdue = true;
    CORE_REPORT(core, "lease.overdue", lease, .pid = member->id.pid,
                .detail = uses_gpu(member) ? "its time is up, but a member still holds GPU memory"
                                           : "its time is up, but a member is still at work");
}

/* An expired lease ends once a scan and then a reading show that no member is at work. */
static void advance_expiry(struct core *core, struct lease *lease) {
    bool timed_out = core_is_due(core, lease->granted_usec, lease->request.ttl_usec);

    lease->ttl_ran_out = timed_out;
    if (timed_out)
        ending_expire(core, lease);
    if (!lease->expired_stamp || !core_members_are_known(core, lease, lease->expired_stamp))
        return;

    if (!lease->expiry_scanned_stamp) {
        lease->expiry_scanned_stamp = core_stamp(core);
        lease->card->reading_wanted = true;
    }
    if (core_may_probe(core, lease->card) &&
        !card_has_reading_since(lease->card, lease->expiry_scanned_stamp))
        return;

    const struct member *member = find_working_member(lease);
    if (member)
        keep_overdue(core, lease, member);
    else if (core_members_are_known(core, lease, lease->last_exit_stamp))
        ending_end(core, lease,
                   lease->stepped_in ? "it was stopped"
                   : timed_out       ? "its ttl ran out"
                                     : "its owner exited");
}

/* Whether all that is left of a finished job has been idle for `linger`, and someone is waiting. */
static bool has_lingered(struct core *core, struct lease *lease) {
    usec_t linger_usec = core->policy->linger_usec, active_usec = 0;

    if (linger_usec == USEC_INFINITY || !lease_job_has_exited(lease) ||
        !(lease->parent ? lease->parent->last_borrower : lease->card->last_waiter))
        return false;

    for (size_t i = 0; i < lease->n_members; i++) {
        if (uses_gpu(&lease->members[i]))
            return false;
        if (!lease->members[i].exited_stamp && !lease->members[i].worker)
            active_usec = MAX(active_usec, lease->members[i].active_usec ?: core->now_usec);
    }
    if (!core_is_due(core, active_usec, linger_usec))
        return false;

    if (lease->scan_begun_usec < active_usec + linger_usec)
        lease->scan_wanted = SCAN_COMPLETE;
    return lease->scan_begun_usec >= active_usec + linger_usec &&
           core_members_are_known(core, lease, lease->scan_begun_stamp - 1);
}

void ending_advance(struct core *core, struct lease *lease) {
    give_up_on_client(core, lease);
    if (!lease_is_running(lease))
        return;

    bool attended = lease->client != CLIENT_GONE && !lease->peer_exited;
    bool deliberate = attended || lease->finished || lease->drain != DRAIN_NONE;

    if (lease->released_stamp && core_members_are_known(core, lease, lease->released_stamp))
        ending_end(core, lease, "it was released");
    else if (!is_kept(lease) && has_no_member(core, lease))
        ending_end(core, lease, deliberate ? "its job has finished" : "its connection closed");
    else if (has_lingered(core, lease))
        ending_end(core, lease,
                   "what its job left behind has been idle for the time set by linger");
    else {
        if (lease->client == CLIENT_GONE)
            note_orphan(core, lease);
        advance_expiry(core, lease);
    }
}
