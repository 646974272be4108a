/* The requests that make a lease, take one up again, or add members to one. */
#include "brokerd/leases/clients.h"
#include "brokerd/leases/enclosures.h"
#include "brokerd/leases/messages.h"
#include "brokerd/leases/oom-scores.h"
#include "brokerd/leases/scans.h"
#include "brokerd/requests/borrow.h"
#include "brokerd/requests/handlers.h"
#include "brokerd/requests/listed-cards.h"
#include "brokerd/requests/terms.h"
#include "brokerd/requests/worker-request.h"
#include "common/text.h"

#define LEASES_PER_USER_MAX 2048

struct processes {
    const char *lease, *cgroup;
    int pid, owner;
    uint64_t pid_start, uid;
    bool supervised, ack;
    const cJSON *containers;
};

#define FIELD(type, member) {#member, JSON_FIELD_##type, offsetof(struct processes, member)}

static const struct json_field process_fields[] = {
    FIELD(STRING, lease),     FIELD(INT, pid),
    FIELD(INT, owner),        FIELD(U64, pid_start),
    FIELD(BOOL, supervised),  FIELD(BOOL, ack),
    FIELD(ARRAY, containers), FIELD(STRING, cgroup),
    FIELD(U64, uid),          {0},
};

/* A field of the wrong type is left out here, and refused by the handler. */
static struct processes peek(const struct call *call) {
    struct processes fields = {0};

    (void)json_read_fields(call->message, process_fields, &fields, NULL);
    return fields;
}

/* Root may ask for another user, as a batch system's prolog does. */
static uid_t lease_uid(const struct call *call) {
    uid_t peer_uid = call->connection->peer.uid;

    return peer_uid == 0 ? (uid_t)json_get_u64(call->message, "uid", 0) : peer_uid;
}

bool prepare_named_process(const struct call *call) {
    call->caller->job.pid = peek(call).pid;
    return call->caller->job.pid != 0;
}

static int add_containers(struct broker_lease *lease, const cJSON *containers,
                          struct error *error) {
    size_t n_known = lease->membership.n_containers;
    const cJSON *id;

    cJSON_ArrayForEach(id, containers) {
        int r = membership_add_container(&lease->membership, cJSON_GetStringValue(id), error);
        if (r < 0)
            return r;
    }

    if (lease->core.card && lease->membership.n_containers > n_known)
        scans_recover(lease);
    return 0;
}

static int check_found(const struct named_process *process, struct error *error) {
    const struct process_stat *stat = &process->stat;

    if (process->result < 0)
        return error_set(error, process->result, "%s", process->error.message);
    if (stat->id.pid == getpid())
        return error_set(error, EINVAL, "process %d is the broker itself", process->pid);
    if (stat->id.pid == 1 || stat->kernel_thread)
        return error_set(error, EINVAL, "process %d is %s, which no lease may name", process->pid,
                         stat->kernel_thread ? "a kernel thread" : "PID 1");
    return 0;
}

/* Makes the process in the request's `pid` a member, and with `is_job` the lease's job. */
static int add_process(const struct call *call, struct broker_lease *lease, bool is_job,
                       struct error *error) {
    struct caller *caller = call->caller;
    struct process_id id = caller->job.stat.id;

    int r = check_found(&caller->job, error);
    if (r < 0 || !id.pid || process_id_equal(id, lease->core.job))
        return r;

    if (is_job) {
        lease->core.job = id;
        lease->membership.cgroup = lease->membership.cgroup ?: TAKE_PTR(caller->job_cgroup);
    }
    oom_scores_raise(lease, id);
    if (scans_add_member(lease, &caller->job.stat) < 0)
        return error_oom(error);
    core_touch(call->requests->core, &lease->core);
    return 0;
}

static int read_processes(const struct call *call, const struct processes *fields,
                          struct broker_lease *lease, struct error *error) {
    struct caller *caller = call->caller;
    struct request *request = &lease->core.request;

    lease->membership = TAKE_VALUE(caller->membership, (struct membership){0});
    request->supervised = lease->membership.supervisor.pid != 0;
    request->has_owner = lease->membership.owner.pid != 0;
    request->from_wrapper = fields->supervised || json_get(call->message, "worker");
    request->owner_is_interactive = caller->owner_is_interactive;
    lease->output_captured = caller->output_captured;

    int r = add_containers(lease, fields->containers, error);
    if (r >= 0 && fields->cgroup)
        r = membership_name_cgroup(&lease->membership, fields->cgroup, error);
    if (r >= 0)
        r = add_process(call, lease, true, error);
    if (r >= 0)
        r = check_found(&caller->owner, error);
    if (r < 0)
        return r;
    if (fields->owner && !request->has_owner)
        return error_set(error, EINVAL,
                         "the broker cannot see this PID namespace, so it cannot watch an owner");

    /* The work will run in the subshell that asked. */
    if (caller->membership_result < 0 ||
        (caller->subshell.id.pid && scans_add_member(lease, &caller->subshell) < 0))
        return error_oom(error);
    return 0;
}

static int charge_descriptors(const struct call *call, const struct processes *fields,
                              struct broker_lease *lease, struct error *error) {
    /* A pidfd for the job, and two for the owner and its subshell. */
    lease->n_descriptors = (fields->pid ? 1 : 0) + (fields->owner ? 2 : 0) +
                           (lease->worker ? lease->worker->files.n_fds : 0);
    lease->user->n_descriptors += lease->n_descriptors;
    return quota_check_leases(&call->connection->peer, lease->user->n_descriptors, error);
}

static int submit(const struct call *call, const struct processes *fields, struct error *error) {
    struct leases *leases = call->requests->leases;
    struct caller *caller = call->caller;

    if (json_get(call->message, "uid") && fields->uid != caller->lease_uid)
        return error_set(error, EPERM, "only root may take a lease for another user");

    _cleanup_(broker_lease_freep) struct broker_lease *lease =
        broker_lease_new(leases, caller->lease_uid, caller->user_name);
    if (!lease)
        return error_oom(error);

    struct listed_cards cards;
    int r = terms_read(call, &lease->core.request, error);
    if (r >= 0)
        r = listed_cards_read(call, &lease->core.request, &cards, error);
    if (r >= 0 && lease->user->n_leases > LEASES_PER_USER_MAX)
        r = error_set(error, E2BIG,
                      "too many leases and queue places: the limit is %d for each user",
                      LEASES_PER_USER_MAX);
    if (r >= 0)
        r = worker_request_read(call, lease, error);
    if (r >= 0)
        r = charge_descriptors(call, fields, lease, error);
    if (r >= 0)
        r = read_processes(call, fields, lease, error);
    if (r < 0)
        return r;

    lease->peer_facts = TAKE_VALUE(caller->facts, (struct process_facts){0});
    enclosures_report(lease);
    r = listed_cards_check(&cards, lease, error);
    if (r < 0)
        return r;

    r = borrow_from_caller(call, lease, error);
    if (r < 0)
        return r;

    core_submit(leases->core, &lease->core);
    (void)broker_lease_index(lease);
    listed_cards_submit(&cards, lease);
    clients_connect(TAKE_PTR(lease), call->connection);
    return 0;
}

bool prepare_acquire(const struct call *call) {
    const struct lease_user *user = leases_find_user(call->requests->leases, lease_uid(call));
    struct processes fields = peek(call);
    struct caller *caller = call->caller;

    /* The name service may be a network away, so it is asked as seldom as possible. */
    caller->wants_user_name = !user;
    caller->lease_uid = lease_uid(call);
    TEXT_COPY(caller->user_name, user ? user->name : "");
    caller->wants_facts = caller->wants_membership = true;
    caller->supervised = fields.supervised;
    caller->job.pid = fields.pid;
    caller->owner.pid = fields.owner;
    (void)prepare_borrow(call);
    worker_request_prepare(call, worker_request_model(call));
    return true;
}

void handle_acquire(const struct call *call) {
    struct processes fields = {0};
    struct error error;

    if (!call_read(call, process_fields, &fields))
        return;

    int r = submit(call, &fields, &error);
    if (r < 0)
        call_fail(call, r, &error);
}

static struct broker_lease *find_saved(const struct call *call, const struct processes *fields) {
    struct process_id id = call->caller->job.stat.id;

    if (fields->lease)
        return leases_find(call->requests->leases, fields->lease);
    if (!id.pid || (fields->pid_start && fields->pid_start != id.start_ticks))
        return NULL;

    LIST_FOREACH(struct broker_lease, lease, &call->requests->leases->all, link)
        if (process_id_equal(lease->core.job, id))
            return lease;
    return NULL;
}

/* An id alone is not proof: the client may remember it from a broker whose state has been lost. */
static bool is_its_client(const struct call *call, const struct broker_lease *lease) {
    struct process_id job = call->caller->job.stat.id;

    if (job.pid && lease->core.request.supervised && !process_id_equal(job, lease->core.job))
        return false;
    return lease->core.request.uid != call->connection->peer.uid || !lease->connection ||
           process_id_equal(lease->peer, call->connection->peer.id) ||
           !process_is_alive(lease->peer);
}

static void refuse_reattach(const struct call *call, enum refusal refusal) {
    cJSON *message = refusal_message(refusal, "no saved lease of this user matches");

    if (call->requests->leases->state_lost)
        json_set_bool(message, "state_lost", true);
    call->connection->set->n_refusals[refusal]++;
    connection_answer(call->connection, message);
}

bool prepare_reattach(const struct call *call) {
    struct processes fields = peek(call);
    const struct broker_lease *lease = find_saved(call, &fields);

    call->caller->wants_facts = !lease || !lease->core.card;
    call->caller->job.pid = fields.lease && !fields.supervised ? 0 : fields.pid;
    if (!lease)
        worker_request_prepare(call, worker_request_model(call));
    else if (lease->worker && !lease->worker->has_files)
        worker_request_prepare(call, lease->worker->model);
    return true;
}

void handle_reattach(const struct call *call) {
    struct core *core = call->requests->core;
    uid_t uid = lease_uid(call);
    struct processes fields = {0};
    struct error error;

    if (!call_read(call, process_fields, &fields))
        return;

    struct broker_lease *lease = find_saved(call, &fields);
    if (lease && !is_its_client(call, lease))
        lease = NULL;
    if (!lease || lease->core.placeholder || lease->core.request.uid != uid) {
        log_info("uid %u asked to reattach %s, which matches no saved lease of theirs", uid,
                 fields.lease ?: json_get_string(call->message, "engine", "a lease"));
        refuse_reattach(call, lease ? REFUSAL_DENIED : REFUSAL_UNKNOWN_LEASE);
        return;
    }

    /* A worker that is already up can do without the files, though it cannot be started again. */
    struct worker *worker = lease->worker;
    int r = worker && !worker->has_files ? worker_request_take_files(call, worker, &error) : 0;
    if (r < 0 && worker->phase != WORKER_READY && !lease->core.grant_sent) {
        core_worker_failed(core, &lease->core, "its model could not be opened again");
        call_fail(call, r, &error);
        return;
    }

    process_facts_done(&lease->peer_facts);
    lease->peer_facts = TAKE_VALUE(call->caller->facts, (struct process_facts){0});
    clients_connect(lease, call->connection);
    CORE_REPORT(core, "lease.reattached", &lease->core, .pid = lease->core.job.pid);
}

void handle_join(const struct call *call) {
    struct processes fields = {0};
    struct error error;

    if (!call_read(call, process_fields, &fields))
        return;
    struct broker_lease *lease = call_find_lease(call, fields.lease ?: "");
    if (!lease)
        return;

    if (!lease->core.grant_sent || !lease_is_on_card(&lease->core)) {
        connection_refuse(
            call->connection, REFUSAL_STATE, "%s is %s, so nothing can join it", lease->core.id,
            lease->core.grant_sent ? lease_state_to_string(lease->core.state) : "waiting");
        return;
    }

    int r = add_containers(lease, fields.containers, &error);
    if (r >= 0)
        r = add_process(call, lease, false, &error);
    if (r < 0)
        call_fail(call, r, &error);
    else
        connection_answer(call->connection, message_granted(lease));
}

void handle_attach(const struct call *call) {
    struct broker_lease *lease = clients_lease_of(call->connection);
    struct processes fields = {0};
    struct error error;

    if (!call_read(call, process_fields, &fields))
        return;

    /* A job can be over before its wrapper gets to name it, and that is no fault. */
    int r = add_process(call, lease, !lease->core.request.supervised, &error);
    if (r == -ESRCH && !fields.ack)
        r = 0;
    if (r >= 0)
        r = add_containers(lease, fields.containers, &error);

    if (r < 0)
        call_fail(call, r, &error);
    else if (fields.ack)
        connection_send(call->connection, message_new(MESSAGE_ATTACHED));
}
