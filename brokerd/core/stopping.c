/* When the broker signals a lease's members. A drain is the client's to carry out, but the broker
 * holds it to a deadline, and steps in at once if the client is stopped, frozen or gone. */
#include <signal.h>

#include "brokerd/core/internal.h"
#include "common/array.h"

/* For a live client that has not said how long its drain takes. */
#define UNSTATED_DEADLINE_USEC (5 * USEC_PER_MINUTE)
/* From the stop signal to SIGKILL, when a live client has used up its whole deadline. */
#define LAST_CHANCE_USEC USEC_PER_SEC
#define KILL_INTERVAL_USEC USEC_PER_SEC
/* How soon a member is signalled after its parent has exited. */
#define TOP_DOWN_INTERVAL_USEC (50 * USEC_PER_MSEC)

static usec_t grace_of(const struct lease *lease) {
    return lease->request.states_deadline ? lease->request.grace_usec : DEFAULT_GRACE_USEC;
}

static int queue_signal(struct core *core, struct lease *lease, struct signal_order order) {
    if (lease->n_signals == ELEMENTSOF(lease->signals))
        return -ENOBUFS;

    order.stamp = core_stamp(core);
    lease->signals[lease->n_signals++] = order;
    core_touch(core, lease);
    return 0;
}

int core_signal(struct core *core, struct lease *lease, struct signal_order order) {
    if (!lease->card)
        return 0;
    if (!order.top_down)
        return queue_signal(core, lease, order);

    for (size_t i = 0; i < lease->n_members; i++)
        lease->members[i].signalled = false;
    lease->top_down = order;
    lease->top_down_usec = lease->top_down_pass_usec = core->now_usec;
    if (lease->drain != DRAIN_NONE && !lease->stop_signal_usec)
        lease->stop_signal_usec = core->now_usec;
    return queue_signal(core, lease, order);
}

static bool has_live_parent(const struct lease *lease, const struct member *member) {
    const struct member *parent = lease_find_member_by_pid(lease, member->parent_pid);

    return parent && !core_signal_objection(lease, parent, 0);
}

/* A trainer saves its work while its data loaders live, so they hear of the stop after it does. */
static bool is_due_from_top(const struct core *core, const struct lease *lease,
                            const struct member *member) {
    return !member->signalled && (!has_live_parent(lease, member) ||
                                  core->now_usec - lease->top_down_usec >= grace_of(lease) / 2);
}

/* A signal waits for a scan, so that it reaches the members that have only just started. */
bool core_take_signal(struct core *core, struct lease *lease, struct signal_order *ret) {
    if (lease->n_signals == 0 || lease->scanned_stamp < lease->signals[0].stamp)
        return false;

    *ret = lease->signals[0];
    ARRAY_REMOVE(lease->signals, lease->n_signals, 0);
    core_touch(core, NULL);

    bool all_signalled = true;
    for (struct member *m = lease->members; m < lease->members + lease->n_members; m++) {
        bool eligible = !core_signal_objection(lease, m, ret->uid) &&
                        !(ret->spares_job && process_id_equal(m->id, lease->job));

        m->targeted = eligible && (!ret->top_down || is_due_from_top(core, lease, m));
        m->signalled |= m->targeted && ret->top_down;
        all_signalled &= m->signalled || !eligible;
    }
    if (ret->top_down && all_signalled)
        lease->top_down.number = 0;
    return true;
}

static void plan_kill(struct core *core, struct lease *lease, uid_t uid, usec_t at_usec) {
    lease->kill_uid = uid;
    lease->kill_usec = at_usec;
    core_touch(core, lease);
}

void core_reclaim(struct core *core, struct lease *lease, uid_t uid, usec_t grace_usec) {
    (void)queue_signal(core, lease, (struct signal_order){SIGTERM, uid, .continues = true});
    plan_kill(core, lease, uid, saturating_add(core->now_usec, grace_usec));
}

void stopping_kill_now(struct core *core, struct lease *lease) {
    lease->signals[0] = (struct signal_order){SIGKILL, lease->request.uid, .urgent = true};
    lease->n_signals = 1;
    lease->stepped_in = true;
    plan_kill(core, lease, lease->request.uid, core->now_usec);
}

void core_stop(struct core *core, struct lease *lease) {
    if (lease->grant_sent)
        drain_begin(core, lease, DRAIN_STOP, "stopped on request");
    else
        ending_end(core, lease, "on request");
}

/* The job always gets its whole grace between the stop signal and SIGKILL, except from a live
 * client that has spent it. */
static void step_in(struct core *core, struct lease *lease, usec_t kill_delay_usec) {
    struct signal_order order = {lease->request.stop_signal, lease->request.uid, .top_down = true,
                                 .continues = true};

    if (!lease->stop_signal_usec)
        (void)core_signal(core, lease, order);
    else
        (void)queue_signal(core, lease, (struct signal_order){SIGCONT, order.uid});

    lease->stepped_in = true;
    plan_kill(core, lease, order.uid, saturating_add(lease->stop_signal_usec, kill_delay_usec));
}

static void enforce_drain(struct core *core, struct lease *lease) {
    const struct request *request = &lease->request;

    /* Only a scan shows that the client is stopped. */
    if (!core_members_are_known(core, lease, lease->drain_stamp) ||
        lease->client == CLIENT_EXPECTED)
        return;

    if (lease->client == CLIENT_GONE || lease->peer_stopped)
        step_in(core, lease, grace_of(lease));
    else if (request->states_deadline) {
        if (core_is_due(core, lease->drain_usec,
                        saturating_add(request->drain_max_usec, request->grace_usec)))
            step_in(core, lease, lease->stop_signal_usec ? request->grace_usec : LAST_CHANCE_USEC);
    } else if (lease->drain >= DRAIN_MAX_TIME &&
               core_is_due(core, lease->drain_usec, UNSTATED_DEADLINE_USEC))
        step_in(core, lease, DEFAULT_GRACE_USEC);
}

/* A client that has named no process may be using the card itself, so it gets the grace too. */
static bool has_had_its_grace(const struct lease *lease) {
    return lease->killed || lease->client == CLIENT_GONE || lease->job.pid ||
           lease->request.has_owner;
}

void stopping_advance(struct core *core, struct lease *lease) {
    if (lease_is_running(lease) && lease->drain != DRAIN_NONE && !lease->stepped_in &&
        !lease->request.follows)
        enforce_drain(core, lease);

    if (core_is_due(core, lease->kill_usec, 0)) {
        /* A job that forks can outrun one round of SIGKILL. */
        lease->kill_usec = lease->stepped_in && lease_is_running(lease)
                               ? core->now_usec + KILL_INTERVAL_USEC
                               : USEC_INFINITY;
        lease->killed = true;
        lease->top_down.number = 0;
        (void)queue_signal(core, lease, (struct signal_order){SIGKILL, lease->kill_uid});
        (void)core_is_due(core, lease->kill_usec, 0);
    }
    if (lease->stepped_in && has_had_its_grace(lease))
        ending_expire(core, lease);

    if (lease->top_down.number && lease_is_running(lease) && lease->n_signals == 0 &&
        core_is_due(core, lease->top_down_pass_usec, TOP_DOWN_INTERVAL_USEC)) {
        lease->top_down_pass_usec = core->now_usec;
        (void)queue_signal(core, lease, lease->top_down);
    }
    if (lease->n_signals > 0)
        (void)core_members_are_known(core, lease, lease->signals[lease->n_signals - 1].stamp);
}
