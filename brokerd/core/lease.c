#include "brokerd/core/lease.h"

#include <ctype.h>
#include <inttypes.h>

#include "common/text.h"

/* Leaves room for a dash and any number. */
#define ID_NAME_MAX (LEASE_ID_SIZE - 24)

static const char *const priority_names[] = {
    [PRIORITY_BATCH] = "batch",
    [PRIORITY_INTERACTIVE] = "interactive",
    [PRIORITY_FOREGROUND] = "foreground",
    [PRIORITY_HOLD] = "hold",
};

static const char *const state_names[] = {
    [LEASE_WAITING] = "waiting", [LEASE_ACTIVE] = "active",       [LEASE_DRAINING] = "draining",
    [LEASE_PARKED] = "parked",   [LEASE_RELEASING] = "releasing", [LEASE_STUCK] = "stuck",
    [LEASE_CLOSED] = "freed",
};

static const char *const drain_names[] = {
    [DRAIN_NONE] = "none",         [DRAIN_YIELD] = "yield", [DRAIN_EVICT] = "evict",
    [DRAIN_MAX_TIME] = "max_time", [DRAIN_STOP] = "stop",
};

static const char *const outcome_names[] = {
    [OUTCOME_FREED] = "freed",
    [OUTCOME_WRITTEN_OFF] = "written_off",
    [OUTCOME_INTERRUPTED] = "interrupted",
    [OUTCOME_REFUSED] = "cancelled",
};

static const char *const refusal_names[N_REFUSALS] = {
    [REFUSAL_BAD_REQUEST] = "bad_request",
    [REFUSAL_DENIED] = "denied",
    [REFUSAL_LIMIT] = "limit",
    [REFUSAL_UNKNOWN_LEASE] = "unknown_lease",
    [REFUSAL_NO_CARD] = "no_card",
    [REFUSAL_BACKEND] = "backend",
    [REFUSAL_UNSUPPORTED] = "unsupported",
    [REFUSAL_TOO_LARGE] = "too_large",
    [REFUSAL_TIMEOUT] = "timeout",
    [REFUSAL_CANCELLED] = "cancelled",
    [REFUSAL_STATE] = "state",
    [REFUSAL_MODEL] = "model",
    [REFUSAL_WORKER] = "worker",
};

static const char *const wait_names[] = {
    [WAIT_NONE] = "no_reading",
    [WAIT_CHECKING] = "no_reading",
    [WAIT_RELEASING] = "releasing",
    [WAIT_DRAINING] = "draining",
    [WAIT_STATE] = "state",
    [WAIT_HOST_RAM] = "host_ram",
    [WAIT_PRESSURE] = "pressure",
    [WAIT_STOWAWAY] = "stowaway",
    [WAIT_HELD] = "held",
    [WAIT_NO_ROOM] = "no_room",
    [WAIT_QUEUED] = "queued",
    [WAIT_STUCK] = "stuck",
    [WAIT_NO_READING] = "no_reading",
    [WAIT_PASSTHROUGH] = "passthrough",
    [WAIT_NO_CARD] = "no_card",
};

const char *priority_to_string(enum priority priority) {
    return priority_names[priority];
}

int priority_from_string(const char *name) {
    return TEXT_LOOKUP(priority_names, name);
}

const char *lease_state_to_string(enum lease_state state) {
    return state_names[state];
}

int lease_state_from_string(const char *name) {
    return TEXT_LOOKUP(state_names, name);
}

const char *drain_cause_to_string(enum drain_cause cause) {
    return drain_names[cause];
}

int drain_cause_from_string(const char *name) {
    return TEXT_LOOKUP(drain_names, name);
}

const char *outcome_to_string(enum outcome outcome) {
    return outcome_names[outcome];
}

const char *refusal_to_string(enum refusal refusal) {
    return refusal_names[refusal];
}

const char *wait_cause_to_string(enum wait_cause cause) {
    return wait_names[cause];
}

void lease_init(struct lease *lease) {
    *lease = (struct lease){
        .request =
            {
                .priority = PRIORITY_INTERACTIVE,
                .vendor = -1,
                .wait_usec = USEC_INFINITY,
                .max_time_usec = USEC_INFINITY,
                .ttl_usec = USEC_INFINITY,
                .park_ttl_usec = USEC_INFINITY,
            },
        .saved_baseline = {BYTES_UNKNOWN, BYTES_UNKNOWN},
    };
    list_init(&lease->queue_link);
    list_init(&lease->granted_link);
    list_init(&lease->changed_link);
}

void lease_done(struct lease *lease) {
    list_remove(&lease->queue_link);
    list_remove(&lease->granted_link);
    list_remove(&lease->changed_link);
    free(lease->request.engine);
    free(lease->request.group);
    free(lease->request.command);
    free(lease->members);
}

void lease_identify(struct lease *lease, uint64_t number) {
    const char *engine = lease->request.engine;
    size_t size = 0;

    for (; engine[size] && size < ID_NAME_MAX; size++) {
        char c = engine[size];
        bool plain = isalnum((unsigned char)c) || (size > 0 && strchr("._:+@-", c));
        lease->id[size] = (char)(plain ? c : '_');
    }
    (void)snprintf(lease->id + size, sizeof(lease->id) - size, "-%" PRIu64, number);
    lease->number = number;
}

struct member *lease_find_member(const struct lease *lease, struct process_id id) {
    for (size_t i = 0; i < lease->n_members; i++)
        if (process_id_equal(lease->members[i].id, id))
            return &lease->members[i];
    return NULL;
}

const struct member *lease_find_holder(const struct lease *lease) {
    for (size_t i = 0; i < lease->n_members; i++) {
        const struct member *member = &lease->members[i];
        if (member->holds)
            return member;
        if (member->has_held && member->unreadable)
            return member;
        /* Whatever it holds now, a worker that is still loading is about to take more. */
        if (member->worker && !member->exited_stamp)
            return member;
    }
    return NULL;
}

uint64_t lease_host_bytes(const struct lease *lease) {
    uint64_t bytes = 0;

    for (size_t i = 0; i < lease->n_members; i++)
        if (!lease->members[i].exited_stamp && lease->members[i].host_bytes != BYTES_UNKNOWN)
            bytes += lease->members[i].host_bytes;
    return bytes;
}

uint64_t lease_residual(const struct lease *lease, enum pool pool) {
    if (lease->state < LEASE_RELEASING)
        return 0;
    return lease->placeholder ? BYTES_UNKNOWN : lease->used_bytes[pool] + lease->excess_bytes[pool];
}

usec_t lease_held_usec(const struct lease *lease, usec_t now) {
    if (!lease->gpu)
        return 0;
    return saturating_sub(lease_is_running(lease) ? now : lease->ended_usec, lease->granted_usec);
}
