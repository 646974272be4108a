#include "brokerd/leases/broker-lease.h"

#include <pwd.h>
#include <signal.h>

#include "brokerd/leases/members.h"
#include "brokerd/leases/messages.h"
#include "brokerd/loop.h"
#include "brokerd/members/signals.h"
#include "brokerd/procfs.h"
#include "brokerd/socket/connection.h"
#include "brokerd/worker/worker.h"
#include "common/array.h"
#include "common/text.h"

/* After a restart. An absent waiter holds up the queue, so it gets less. */
#define WAITER_RETURN_USEC (5 * USEC_PER_SEC)
#define HOLDER_RETURN_USEC (10 * USEC_PER_SEC)

/* A cap on time would be no cap if a client could ignore its drain for ever. */
#define MAX_TIME_PATIENCE_USEC (5 * USEC_PER_MINUTE)

/* The OOM killer's first choice: a parked engine serves nobody. */
#define PARKED_OOM_SCORE 1000

struct broker_lease *broker_lease_new(struct broker *broker) {
    struct broker_lease *broker_lease = malloc(sizeof(*broker_lease));
    if (!broker_lease)
        return NULL;

    *broker_lease = (struct broker_lease){
        .broker = broker,
        .terminate_usec = USEC_INFINITY,
        .kill_usec = USEC_INFINITY,
    };
    lease_init(&broker_lease->lease);
    list_init(&broker_lease->observers);
    list_insert_before(&broker->broker_leases, &broker_lease->link);
    return broker_lease;
}

struct broker_lease *broker_lease_free(struct broker_lease *broker_lease) {
    if (broker_lease->connection) {
        broker_lease->connection->broker_lease = NULL;
        connection_finish(broker_lease->connection);
    }
    LIST_FOREACH(struct connection, observer, &broker_lease->observers, observer_link)
        connection_finish(observer);

    worker_free(broker_lease->worker);
    loop_drop(&broker_lease->member_watch);
    loop_drop(&broker_lease->owner_watch);
    loop_drop(&broker_lease->subshell_watch);
    loop_drop(&broker_lease->timer);
    list_remove(&broker_lease->link);
    membership_done(&broker_lease->membership);
    lease_done(&broker_lease->lease);
    free(broker_lease->saved);
    free(broker_lease);
    return NULL;
}

struct broker_lease *broker_lease_find(const struct broker *broker, const char *id) {
    LIST_FOREACH(struct broker_lease, broker_lease, &broker->broker_leases, link)
        if (streq(broker_lease->lease.id, id))
            return broker_lease;
    return NULL;
}

void broker_lease_set_user(struct broker_lease *broker_lease, uid_t uid) {
    broker_lease->lease.request.uid = uid;

    /* The name service may be a network away, so it is asked as seldom as possible. */
    LIST_FOREACH(struct broker_lease, other, &broker_lease->broker->broker_leases, link)
        if (other != broker_lease && other->lease.request.uid == uid) {
            TEXT_COPY(broker_lease->user, other->user);
            return;
        }

    const struct passwd *user = getpwuid(uid);
    if (user)
        TEXT_COPY(broker_lease->user, user->pw_name);
    else
        (void)snprintf(broker_lease->user, sizeof(broker_lease->user), "%u", uid);
}

static void touch(struct broker_lease *broker_lease) {
    core_touch(&broker_lease->broker->core, &broker_lease->lease);
}

void broker_lease_connect(struct broker_lease *broker_lease, struct connection *connection) {
    if (broker_lease->connection) {
        broker_lease->connection->broker_lease = NULL;
        connection_finish(broker_lease->connection);
    }

    connection->broker_lease = broker_lease;
    broker_lease->connection = connection;
    broker_lease->peer = connection->peer.id;
    broker_lease->sent = (struct sent){0};
    broker_lease->lease.absent = broker_lease->orphaned = false;
    broker_lease->return_usec = 0;
    touch(broker_lease);
}

void broker_lease_disconnect(struct broker_lease *broker_lease) {
    broker_lease->connection->broker_lease = NULL;
    broker_lease->connection = NULL;
    broker_lease->lease.absent = true;

    /* Nobody would ever learn the id of a lease that went on from here. */
    if (!broker_lease->grant_sent)
        core_end(&broker_lease->broker->core, &broker_lease->lease, "its client went away");
    touch(broker_lease);
}

void broker_lease_check_peer(struct broker_lease *broker_lease) {
    if (broker_lease->connection && broker_lease->membership.named.pid && broker_lease->peer.pid &&
        !process_is_alive(broker_lease->peer) && !members_find_alive(broker_lease))
        connection_finish(broker_lease->connection);
}

void broker_lease_release(struct broker_lease *broker_lease, const char *why) {
    if (lease_is_running(&broker_lease->lease))
        members_settle(broker_lease);
    core_end(&broker_lease->broker->core, &broker_lease->lease, why);
    touch(broker_lease);
}

void broker_lease_resume_after_restart(struct broker_lease *broker_lease) {
    struct lease *lease = &broker_lease->lease;
    bool waiting = lease->state == LEASE_WAITING;

    lease->absent = true;
    if (!broker_lease->peer.pid || process_is_alive(broker_lease->peer))
        broker_lease->return_usec =
            broker_now(broker_lease->broker) + (waiting ? WAITER_RETURN_USEC : HOLDER_RETURN_USEC);
    else
        broker_lease->orphaned = true;

    if (broker_lease->worker)
        worker_adopt(broker_lease->worker);
    if (!waiting) {
        broker_lease->begun = true;
        members_recover(broker_lease);
    }
}

static int on_member_exit(_unused_ sd_event_source *source, _unused_ int fd,
                          _unused_ uint32_t events, void *userdata) {
    struct broker_lease *broker_lease = userdata;
    struct member *member = lease_find_member(&broker_lease->lease, broker_lease->watched);

    if (member && !member->exited_stamp)
        core_member_exited(&broker_lease->broker->core, &broker_lease->lease, member);
    broker_lease->watched = (struct process_id){0};
    touch(broker_lease);
    return 0;
}

static int on_owner_exit(_unused_ sd_event_source *source, _unused_ int fd,
                         _unused_ uint32_t events, void *userdata) {
    struct broker_lease *broker_lease = userdata;

    core_expire(&broker_lease->broker->core, &broker_lease->lease);
    return 0;
}

static void watch_owner(struct broker_lease *broker_lease) {
    struct broker *broker = broker_lease->broker;

    if (broker_lease->membership.owner.pid && !broker_lease->owner_watch &&
        loop_watch_exit(broker->loop, &broker_lease->owner_watch, broker_lease->membership.owner,
                        on_owner_exit, broker_lease) == -ESRCH)
        core_expire(&broker->core, &broker_lease->lease);
}

static int on_subshell_exit(_unused_ sd_event_source *source, _unused_ int fd,
                            _unused_ uint32_t events, void *userdata) {
    struct broker_lease *broker_lease = userdata;

    loop_drop(&broker_lease->subshell_watch);
    touch(broker_lease);
    return 0;
}

/* A subshell that exits leaves its lease to the shell around it, which may be waiting by then. */
static void follow_subshells(struct broker_lease *broker_lease) {
    struct membership *membership = &broker_lease->membership;
    size_t n_before = membership->n_subshells;

    while (membership->n_subshells > 0 && !broker_lease->subshell_watch &&
           loop_watch_exit(broker_lease->broker->loop, &broker_lease->subshell_watch,
                           membership->subshells[0], on_subshell_exit, broker_lease) == -ESRCH)
        ARRAY_REMOVE(membership->subshells, membership->n_subshells, 0);
    if (membership->n_subshells < n_before)
        members_lend_to_waiters(broker_lease);
}

/* Returns whether a member other than the worker lives. */
static bool watch_members(struct broker_lease *broker_lease) {
    struct broker *broker = broker_lease->broker;

    if (broker_lease->watched.pid)
        return true;

    for (struct member *member; (member = members_find_alive(broker_lease));) {
        int r = loop_watch_exit(broker->loop, &broker_lease->member_watch, member->id,
                                on_member_exit, broker_lease);
        if (r >= 0)
            broker_lease->watched = member->id;
        /* Without a pidfd, the routine census notices the exit a little later. */
        if (r != -ESRCH)
            return true;
        core_member_exited(&broker->core, &broker_lease->lease, member);
    }
    return false;
}

static bool is_expected_back(const struct broker_lease *broker_lease) {
    return broker_lease->return_usec > broker_now(broker_lease->broker);
}

static void review_waiter(struct broker_lease *broker_lease) {
    if (!broker_lease->connection && !is_expected_back(broker_lease))
        core_end(&broker_lease->broker->core, &broker_lease->lease, "its client did not come back");
    else if (broker_lease->membership.supervisor.pid && !watch_members(broker_lease))
        core_end(&broker_lease->broker->core, &broker_lease->lease, "its job has exited");
}

/* Whether something other than its members keeps it from ending. */
static bool is_kept(const struct broker_lease *broker_lease) {
    if (broker_lease_is_durable(broker_lease))
        return true;
    if (broker_lease->connection)
        return !broker_lease->membership.supervisor.pid;
    return is_expected_back(broker_lease) && !broker_lease->membership.named.pid;
}

static bool has_live_member(struct broker_lease *broker_lease) {
    if (!watch_members(broker_lease))
        members_settle(broker_lease);
    return watch_members(broker_lease);
}

static void note_orphan(struct broker_lease *broker_lease) {
    struct lease *lease = &broker_lease->lease;

    /* Nobody would wake it, so a parked lease must not keep a place in the queue. */
    if (lease_is_queued(lease))
        core_withdraw(&broker_lease->broker->core, lease);
    if (broker_lease_is_durable(broker_lease) || broker_lease->orphaned)
        return;
    broker_lease->orphaned = true;

    members_settle(broker_lease); /* while the descendants still have their parents */
    if (!broker_lease->sent.lingering)
        EVENT(broker_lease->broker, "lease.orphaned", lease, .pid = broker_lease->watched.pid,
              .detail = "its client has gone, and the lease lasts while its members do");
}

static void review_running(struct broker_lease *broker_lease) {
    struct core *core = &broker_lease->broker->core;
    struct lease *lease = &broker_lease->lease;
    bool attended = broker_lease->connection || is_expected_back(broker_lease);
    bool deliberate = attended || broker_lease->finished || lease->drain != DRAIN_NONE;

    if (!attended && !broker_lease->grant_sent)
        core_end(core, lease, "its client did not come back");
    else if (!is_kept(broker_lease) && !has_live_member(broker_lease))
        core_end(core, lease, deliberate ? "its job has finished" : "its connection closed");
    else if (!attended)
        note_orphan(broker_lease);
}

/* A drain is the client's to carry out. The broker steps in only when that cannot be relied on. */
static void enforce_drain(struct broker_lease *broker_lease) {
    struct broker *broker = broker_lease->broker;
    struct lease *lease = &broker_lease->lease;
    usec_t now = broker_now(broker);

    if (lease->drain < DRAIN_EVICT || broker_lease->kill_usec != USEC_INFINITY)
        return;
    if (!broker_lease->connection)
        broker_lease->terminate_usec = MAX(now, broker_lease->return_usec);
    else if (lease->drain == DRAIN_MAX_TIME)
        broker_lease->terminate_usec =
            MIN(broker_lease->terminate_usec, now + MAX_TIME_PATIENCE_USEC);
    if (broker_lease->terminate_usec > now)
        return;

    broker_lease->terminate_usec = USEC_INFINITY;
    signals_stop_members(broker_lease, lease->request.uid, SIGNALS_GRACE_USEC);
    core_expire(&broker->core, lease);
}

static void follow_parking(struct broker_lease *broker_lease) {
    const struct lease *lease = &broker_lease->lease;
    bool parked = lease->state == LEASE_PARKED;

    if (broker_lease->parked == parked)
        return;
    broker_lease->parked = parked;
    for (size_t i = 0; i < lease->n_members; i++)
        (void)procfs_set_oom_score(lease->members[i].id,
                                   parked ? PARKED_OOM_SCORE
                                          : broker_lease->broker->config->oom_score_adj);
}

static int on_timer(_unused_ sd_event_source *source, _unused_ uint64_t usec, void *userdata) {
    touch(userdata);
    return 0;
}

static void run_timers(struct broker_lease *broker_lease) {
    usec_t now = broker_now(broker_lease->broker);

    if (broker_lease->kill_usec <= now) {
        broker_lease->kill_usec = USEC_INFINITY;
        signals_send(broker_lease, broker_lease->killer, SIGKILL, (struct process_id){0});
    }

    usec_t next_usec = broker_lease->kill_usec;
    if (lease_is_running(&broker_lease->lease))
        next_usec = MIN(next_usec, broker_lease->terminate_usec);
    if (is_expected_back(broker_lease))
        next_usec = MIN(next_usec, broker_lease->return_usec);
    if (loop_set_timer(broker_lease->broker->loop, &broker_lease->timer, next_usec, on_timer,
                       broker_lease) < 0)
        log_oom();
}

static void close_out(struct broker_lease *broker_lease) {
    struct broker *broker = broker_lease->broker;

    if (broker_lease->lease.outcome == OUTCOME_REFUSED)
        broker->refusals[broker_lease->lease.refusal]++;
    if (broker_lease->lease.card && !broker_lease->lease.placeholder) {
        cJSON_AddItemToArray(broker->finished, message_history(broker_lease));
        broker_want_housekeeping(broker);
    }
    broker_lease_free(broker_lease);
}

void broker_lease_sync(struct broker_lease *broker_lease) {
    struct lease *lease = &broker_lease->lease;

    if (lease->state == LEASE_WAITING || lease_is_running(lease))
        watch_owner(broker_lease);
    if (lease->state == LEASE_WAITING)
        review_waiter(broker_lease);
    if (lease_is_running(lease) && !broker_lease->begun) {
        broker_lease->begun = true;
        members_begin(broker_lease);
    }
    if (lease_is_running(lease))
        review_running(broker_lease);
    if (lease_is_running(lease)) {
        enforce_drain(broker_lease);
        follow_parking(broker_lease);
        follow_subshells(broker_lease);
    }
    if (broker_lease->worker)
        worker_sync(broker_lease->worker);

    /* If that has changed it again, the core has its say first. */
    if (!list_is_empty(&lease->changed_link))
        return;

    messages_catch_up(broker_lease);
    state_stage_lease(&broker_lease->broker->state, broker_lease);
    if (lease->state == LEASE_CLOSED)
        close_out(broker_lease);
    else
        run_timers(broker_lease);
}
