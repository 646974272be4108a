#include "common/protocol.h"

#include "common/text.h"

static const char *const op_names[] = {
    [MESSAGE_ACQUIRE] = "acquire",
    [MESSAGE_REATTACH] = "reattach",
    [MESSAGE_JOIN] = "join",
    [MESSAGE_ATTACH] = "attach",
    [MESSAGE_RELEASE] = "release",
    [MESSAGE_FINISHED] = "finished",
    [MESSAGE_IDLE] = "idle",
    [MESSAGE_BUSY] = "busy",
    [MESSAGE_SIGNAL] = "signal",
    [MESSAGE_PARK] = "park",
    [MESSAGE_PARK_FAILED] = "park_failed",
    [MESSAGE_RESUME] = "resume",
    [MESSAGE_AWAKE] = "awake",
    [MESSAGE_BORROW] = "borrow",
    [MESSAGE_REGISTER] = "register",
    [MESSAGE_ENGINES] = "engines",
    [MESSAGE_EVENTS] = "events",
    [MESSAGE_STOP] = "stop",
    [MESSAGE_CANCEL] = "cancel",
    [MESSAGE_CHANGE] = "change",
    [MESSAGE_RECLAIM] = "reclaim",
    [MESSAGE_STATUS] = "status",
    [MESSAGE_HISTORY] = "history",
    [MESSAGE_PARKED] = "parked",
    [MESSAGE_WAITING] = "waiting",
    [MESSAGE_GRANTED] = "granted",
    [MESSAGE_REFUSED] = "refused",
    [MESSAGE_ATTACHED] = "attached",
    [MESSAGE_DRAIN] = "drain",
    [MESSAGE_PARK_OK] = "park_ok",
    [MESSAGE_LINGERING] = "lingering",
    [MESSAGE_RELEASING] = "releasing",
    [MESSAGE_FREED] = "freed",
    [MESSAGE_STUCK] = "stuck",
    [MESSAGE_WORKER_FAILED] = "worker_failed",
    [MESSAGE_EVENT] = "event",
    [MESSAGE_START] = "start",
    [MESSAGE_HELLO] = "hello",
    [MESSAGE_MANAGED] = "managed",
    [MESSAGE_READY] = "ready",
    [MESSAGE_FAILED] = "failed",
    [MESSAGE_CRASHED] = "crashed",
    [MESSAGE_PROGRESS] = "progress",
    [MESSAGE_NOTICE] = "notice",
};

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
    [DRAIN_MAX_TIME] = "max_time", [DRAIN_STOP] = "stop",   [DRAIN_GUARD] = "guard",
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

static const char *const worker_failure_names[] = {
    [WORKER_FAILURE_OTHER] = "worker",    [WORKER_FAILURE_MODEL] = "model",
    [WORKER_FAILURE_FAULT] = "fault",     [WORKER_FAILURE_HANG] = "hang",
    [WORKER_FAILURE_CHANGED] = "changed",
};

cJSON *message_new(enum message_op op) {
    cJSON *message = cJSON_CreateObject();

    json_set_string(message, "op", op_names[op]);
    return message;
}

enum message_op message_op(const cJSON *message) {
    int op = TEXT_LOOKUP(op_names, json_get_string(message, "op", ""));
    return op < 0 ? MESSAGE_UNKNOWN : (enum message_op)op;
}

const char *message_op_to_string(enum message_op op) {
    return op_names[op];
}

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

int outcome_from_string(const char *name) {
    return TEXT_LOOKUP(outcome_names, name);
}

const char *refusal_to_string(enum refusal refusal) {
    return refusal_names[refusal];
}

int refusal_from_string(const char *name) {
    return TEXT_LOOKUP(refusal_names, name);
}

const char *wait_cause_to_string(enum wait_cause cause) {
    return wait_names[cause];
}

int wait_cause_from_string(const char *name) {
    /* Three causes share one name on the wire. */
    return streq(name, wait_names[WAIT_NO_READING]) ? WAIT_NO_READING
                                                    : TEXT_LOOKUP(wait_names, name);
}

const char *worker_failure_to_string(enum worker_failure failure) {
    return worker_failure_names[failure];
}

int worker_failure_from_string(const char *name) {
    return TEXT_LOOKUP(worker_failure_names, name);
}
