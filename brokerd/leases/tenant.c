#include "brokerd/leases/tenant.h"

#include <pwd.h>
#include <signal.h>

#include "brokerd/clients/client.h"
#include "brokerd/leases/members.h"
#include "brokerd/leases/messages.h"
#include "brokerd/leases/procfs.h"
#include "brokerd/leases/signals.h"
#include "brokerd/leases/worker.h"
#include "brokerd/loop.h"
#include "common/array.h"
#include "common/text.h"

/* After a restart. An absent waiter holds up the queue, so it gets less. */
#define WAITER_RETURN_USEC (5 * USEC_PER_SEC)
#define HOLDER_RETURN_USEC (10 * USEC_PER_SEC)

/* A cap on time would be no cap if a client could ignore its drain for ever. */
#define MAX_TIME_PATIENCE_USEC (5 * USEC_PER_MINUTE)

/* The OOM killer's first choice: a parked engine serves nobody. */
#define PARKED_OOM_SCORE 1000

struct tenant *tenant_new(struct broker *broker) {
    struct tenant *tenant = malloc(sizeof(*tenant));
    if (!tenant)
        return NULL;

    *tenant = (struct tenant){
        .broker = broker,
        .terminate_usec = USEC_INFINITY,
        .kill_usec = USEC_INFINITY,
    };
    lease_init(&tenant->lease);
    list_init(&tenant->observers);
    list_insert_before(&broker->tenants, &tenant->link);
    return tenant;
}

struct tenant *tenant_free(struct tenant *tenant) {
    if (tenant->client) {
        tenant->client->tenant = NULL;
        client_finish(tenant->client);
    }
    LIST_FOREACH(struct client, observer, &tenant->observers, observer_link)
        client_finish(observer);

    worker_free(tenant->worker);
    loop_drop(&tenant->member_watch);
    loop_drop(&tenant->owner_watch);
    loop_drop(&tenant->subshell_watch);
    loop_drop(&tenant->timer);
    list_remove(&tenant->link);
    kin_done(&tenant->kin);
    lease_done(&tenant->lease);
    free(tenant->saved);
    free(tenant);
    return NULL;
}

struct tenant *tenant_find(const struct broker *broker, const char *id) {
    LIST_FOREACH(struct tenant, tenant, &broker->tenants, link)
        if (streq(tenant->lease.id, id))
            return tenant;
    return NULL;
}

void tenant_set_user(struct tenant *tenant, uid_t uid) {
    tenant->lease.request.uid = uid;

    /* The name service may be a network away, so it is asked as seldom as possible. */
    LIST_FOREACH(struct tenant, other, &tenant->broker->tenants, link)
        if (other != tenant && other->lease.request.uid == uid) {
            TEXT_COPY(tenant->user, other->user);
            return;
        }

    const struct passwd *user = getpwuid(uid);
    if (user)
        TEXT_COPY(tenant->user, user->pw_name);
    else
        (void)snprintf(tenant->user, sizeof(tenant->user), "%u", uid);
}

static void touch(struct tenant *tenant) {
    core_touch(&tenant->broker->core, &tenant->lease);
}

void tenant_connect(struct tenant *tenant, struct client *client) {
    if (tenant->client) {
        tenant->client->tenant = NULL;
        client_finish(tenant->client);
    }

    client->tenant = tenant;
    tenant->client = client;
    tenant->peer = client->peer.id;
    tenant->told = (struct told){0};
    tenant->lease.absent = tenant->orphaned = false;
    tenant->return_usec = 0;
    touch(tenant);
}

void tenant_disconnect(struct tenant *tenant) {
    tenant->client->tenant = NULL;
    tenant->client = NULL;
    tenant->lease.absent = true;

    /* Nobody would ever learn the id of a lease that went on from here. */
    if (!tenant->announced)
        core_end(&tenant->broker->core, &tenant->lease, "its client went away");
    touch(tenant);
}

void tenant_check_peer(struct tenant *tenant) {
    if (tenant->client && tenant->kin.named.pid && tenant->peer.pid &&
        !process_is_alive(tenant->peer) && !members_find_alive(tenant))
        client_finish(tenant->client);
}

void tenant_release(struct tenant *tenant, const char *why) {
    if (lease_is_running(&tenant->lease))
        members_settle(tenant);
    core_end(&tenant->broker->core, &tenant->lease, why);
    touch(tenant);
}

void tenant_resume_after_restart(struct tenant *tenant) {
    struct lease *lease = &tenant->lease;
    bool waiting = lease->state == LEASE_WAITING;

    lease->absent = true;
    if (!tenant->peer.pid || process_is_alive(tenant->peer))
        tenant->return_usec =
            broker_now(tenant->broker) + (waiting ? WAITER_RETURN_USEC : HOLDER_RETURN_USEC);
    else
        tenant->orphaned = true;

    if (tenant->worker)
        worker_adopt(tenant->worker);
    if (!waiting) {
        tenant->begun = true;
        members_recover(tenant);
    }
}

static int on_member_exit(_unused_ sd_event_source *source, _unused_ int fd,
                          _unused_ uint32_t events, void *userdata) {
    struct tenant *tenant = userdata;
    struct member *member = lease_find_member(&tenant->lease, tenant->watched);

    if (member && !member->exited_stamp)
        core_member_exited(&tenant->broker->core, &tenant->lease, member);
    tenant->watched = (struct process_id){0};
    touch(tenant);
    return 0;
}

static int on_owner_exit(_unused_ sd_event_source *source, _unused_ int fd,
                         _unused_ uint32_t events, void *userdata) {
    struct tenant *tenant = userdata;

    core_expire(&tenant->broker->core, &tenant->lease);
    return 0;
}

static void watch_owner(struct tenant *tenant) {
    struct broker *broker = tenant->broker;

    if (tenant->kin.owner.pid && !tenant->owner_watch &&
        loop_watch_exit(broker->loop, &tenant->owner_watch, tenant->kin.owner, on_owner_exit,
                        tenant) == -ESRCH)
        core_expire(&broker->core, &tenant->lease);
}

static int on_subshell_exit(_unused_ sd_event_source *source, _unused_ int fd,
                            _unused_ uint32_t events, void *userdata) {
    struct tenant *tenant = userdata;

    loop_drop(&tenant->subshell_watch);
    touch(tenant);
    return 0;
}

/* A subshell that exits leaves its lease to the shell around it, which may be waiting by then. */
static void follow_subshells(struct tenant *tenant) {
    struct kin *kin = &tenant->kin;
    size_t n_before = kin->n_subshells;

    while (kin->n_subshells > 0 && !tenant->subshell_watch &&
           loop_watch_exit(tenant->broker->loop, &tenant->subshell_watch, kin->subshells[0],
                           on_subshell_exit, tenant) == -ESRCH)
        ARRAY_REMOVE(kin->subshells, kin->n_subshells, 0);
    if (kin->n_subshells < n_before)
        members_lend_to_waiters(tenant);
}

/* Returns whether a member other than the worker lives. */
static bool watch_members(struct tenant *tenant) {
    struct broker *broker = tenant->broker;

    if (tenant->watched.pid)
        return true;

    for (struct member *member; (member = members_find_alive(tenant));) {
        int r = loop_watch_exit(broker->loop, &tenant->member_watch, member->id, on_member_exit,
                                tenant);
        if (r >= 0)
            tenant->watched = member->id;
        /* Without a pidfd, the routine census notices the exit a little later. */
        if (r != -ESRCH)
            return true;
        core_member_exited(&broker->core, &tenant->lease, member);
    }
    return false;
}

static bool is_expected_back(const struct tenant *tenant) {
    return tenant->return_usec > broker_now(tenant->broker);
}

static void review_waiter(struct tenant *tenant) {
    if (!tenant->client && !is_expected_back(tenant))
        core_end(&tenant->broker->core, &tenant->lease, "its client did not come back");
    else if (tenant->kin.supervisor.pid && !watch_members(tenant))
        core_end(&tenant->broker->core, &tenant->lease, "its job has exited");
}

/* Whether something other than its members keeps it from ending. */
static bool is_kept(const struct tenant *tenant) {
    if (tenant_is_durable(tenant))
        return true;
    if (tenant->client)
        return !tenant->kin.supervisor.pid;
    return is_expected_back(tenant) && !tenant->kin.named.pid;
}

static bool has_live_member(struct tenant *tenant) {
    if (!watch_members(tenant))
        members_settle(tenant);
    return watch_members(tenant);
}

static void note_orphan(struct tenant *tenant) {
    struct lease *lease = &tenant->lease;

    /* Nobody would wake it, so a parked lease must not keep a place in the queue. */
    if (lease_is_queued(lease))
        core_withdraw(&tenant->broker->core, lease);
    if (tenant_is_durable(tenant) || tenant->orphaned)
        return;
    tenant->orphaned = true;

    members_settle(tenant); /* while the descendants still have their parents */
    if (!tenant->told.lingering)
        EVENT(tenant->broker, "lease.orphaned", lease, .pid = tenant->watched.pid,
              .detail = "its client has gone, and the lease lasts while its members do");
}

static void review_running(struct tenant *tenant) {
    struct core *core = &tenant->broker->core;
    struct lease *lease = &tenant->lease;
    bool attended = tenant->client || is_expected_back(tenant);
    bool deliberate = attended || tenant->finished || lease->drain != DRAIN_NONE;

    if (!attended && !tenant->announced)
        core_end(core, lease, "its client did not come back");
    else if (!is_kept(tenant) && !has_live_member(tenant))
        core_end(core, lease, deliberate ? "its job has finished" : "its connection closed");
    else if (!attended)
        note_orphan(tenant);
}

/* A drain is the client's to carry out. The broker steps in only when that cannot be relied on. */
static void enforce_drain(struct tenant *tenant) {
    struct broker *broker = tenant->broker;
    struct lease *lease = &tenant->lease;
    usec_t now = broker_now(broker);

    if (lease->drain < DRAIN_EVICT || tenant->kill_usec != USEC_INFINITY)
        return;
    if (!tenant->client)
        tenant->terminate_usec = MAX(now, tenant->return_usec);
    else if (lease->drain == DRAIN_MAX_TIME)
        tenant->terminate_usec = MIN(tenant->terminate_usec, now + MAX_TIME_PATIENCE_USEC);
    if (tenant->terminate_usec > now)
        return;

    tenant->terminate_usec = USEC_INFINITY;
    signals_stop_members(tenant, lease->request.uid, SIGNALS_GRACE_USEC);
    core_expire(&broker->core, lease);
}

static void follow_parking(struct tenant *tenant) {
    const struct lease *lease = &tenant->lease;
    bool parked = lease->state == LEASE_PARKED;

    if (tenant->parked == parked)
        return;
    tenant->parked = parked;
    for (size_t i = 0; i < lease->n_members; i++)
        (void)procfs_set_oom_score(lease->members[i].id,
                                   parked ? PARKED_OOM_SCORE
                                          : tenant->broker->config->oom_score_adj);
}

static int on_timer(_unused_ sd_event_source *source, _unused_ uint64_t usec, void *userdata) {
    touch(userdata);
    return 0;
}

static void run_timers(struct tenant *tenant) {
    usec_t now = broker_now(tenant->broker);

    if (tenant->kill_usec <= now) {
        tenant->kill_usec = USEC_INFINITY;
        signals_send(tenant, tenant->killer, SIGKILL, (struct process_id){0});
    }

    usec_t next_usec = tenant->kill_usec;
    if (lease_is_running(&tenant->lease))
        next_usec = MIN(next_usec, tenant->terminate_usec);
    if (is_expected_back(tenant))
        next_usec = MIN(next_usec, tenant->return_usec);
    if (loop_set_timer(tenant->broker->loop, &tenant->timer, next_usec, on_timer, tenant) < 0)
        log_oom();
}

static void close_out(struct tenant *tenant) {
    struct broker *broker = tenant->broker;

    if (tenant->lease.outcome == OUTCOME_REFUSED)
        broker->refusals[tenant->lease.refusal]++;
    if (tenant->lease.gpu && !tenant->lease.placeholder) {
        cJSON_AddItemToArray(broker->finished, message_history(tenant));
        broker_want_housekeeping(broker);
    }
    tenant_free(tenant);
}

void tenant_sync(struct tenant *tenant) {
    struct lease *lease = &tenant->lease;

    if (lease->state == LEASE_WAITING || lease_is_running(lease))
        watch_owner(tenant);
    if (lease->state == LEASE_WAITING)
        review_waiter(tenant);
    if (lease_is_running(lease) && !tenant->begun) {
        tenant->begun = true;
        members_begin(tenant);
    }
    if (lease_is_running(lease))
        review_running(tenant);
    if (lease_is_running(lease)) {
        enforce_drain(tenant);
        follow_parking(tenant);
        follow_subshells(tenant);
    }
    if (tenant->worker)
        worker_sync(tenant->worker);

    /* If that has changed it again, the core has its say first. */
    if (!list_is_empty(&lease->changed_link))
        return;

    messages_catch_up(tenant);
    state_stage_lease(&tenant->broker->state, tenant);
    if (lease->state == LEASE_CLOSED)
        close_out(tenant);
    else
        run_timers(tenant);
}
