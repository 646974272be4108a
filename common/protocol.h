/* The words of berth-protocol(7): the op of each message, and the codes in its fields. The broker,
 * its clients and the worker all branch on these, and never on the text of a reason. */
#pragma once

#include "common/json.h"

enum message_op {
    MESSAGE_UNKNOWN, /* a newer peer may send ops that are not listed here */

    /* From a client. The broker answers the last seven with a message of the same op. */
    MESSAGE_ACQUIRE,
    MESSAGE_REATTACH,
    MESSAGE_JOIN,
    MESSAGE_ATTACH,
    MESSAGE_RELEASE,
    MESSAGE_FINISHED,
    MESSAGE_IDLE,
    MESSAGE_BUSY,
    MESSAGE_SIGNAL,
    MESSAGE_PARK,
    MESSAGE_PARK_FAILED,
    MESSAGE_RESUME,
    MESSAGE_AWAKE,
    MESSAGE_BORROW,
    MESSAGE_REGISTER,
    MESSAGE_ENGINES,
    MESSAGE_EVENTS,
    MESSAGE_STOP,
    MESSAGE_CANCEL,
    MESSAGE_CHANGE,
    MESSAGE_RECLAIM,
    MESSAGE_STATUS,
    MESSAGE_HISTORY,
    MESSAGE_PARKED,

    /* From the broker. */
    MESSAGE_WAITING,
    MESSAGE_GRANTED,
    MESSAGE_REFUSED,
    MESSAGE_ATTACHED,
    MESSAGE_DRAIN,
    MESSAGE_PARK_OK,
    MESSAGE_LINGERING,
    MESSAGE_RELEASING,
    MESSAGE_FREED,
    MESSAGE_STUCK,
    MESSAGE_WORKER_FAILED,
    MESSAGE_EVENT,

    /* Between the broker and a worker. The broker relays the last two to the client. */
    MESSAGE_START,
    MESSAGE_HELLO,
    MESSAGE_MANAGED,
    MESSAGE_READY,
    MESSAGE_FAILED,
    MESSAGE_CRASHED,
    MESSAGE_PROGRESS,
    MESSAGE_NOTICE,
};

enum priority {
    PRIORITY_BATCH,
    PRIORITY_INTERACTIVE,
    PRIORITY_FOREGROUND,
    PRIORITY_HOLD,
};

enum lease_state {
    LEASE_WAITING,
    LEASE_ACTIVE,
    LEASE_DRAINING,
    LEASE_PARKED, /* it is also in the queue once it has asked to resume */
    LEASE_RELEASING,
    LEASE_STUCK,
    LEASE_CLOSED,
};

enum outcome {
    OUTCOME_FREED,
    OUTCOME_WRITTEN_OFF,
    OUTCOME_INTERRUPTED, /* by a reboot, or by its card leaving the driver */
    OUTCOME_REFUSED,
};

enum refusal {
    REFUSAL_BAD_REQUEST,
    REFUSAL_DENIED,
    REFUSAL_LIMIT,
    REFUSAL_UNKNOWN_LEASE,
    REFUSAL_NO_CARD,
    REFUSAL_BACKEND,
    REFUSAL_UNSUPPORTED,
    REFUSAL_TOO_LARGE,
    REFUSAL_TIMEOUT,
    REFUSAL_CANCELLED,
    REFUSAL_STATE,
    REFUSAL_MODEL,
    REFUSAL_WORKER,
    N_REFUSALS,
};

/* When several cards are unavailable, a waiter is told the cause that comes first in this list. */
enum wait_cause {
    WAIT_NONE,
    WAIT_CHECKING, /* only a reading is missing, and it is on its way */
    WAIT_RELEASING,
    WAIT_DRAINING,
    WAIT_STATE,
    WAIT_HOST_RAM,
    WAIT_PRESSURE,
    WAIT_STOWAWAY,
    WAIT_HELD,
    WAIT_NO_ROOM,
    WAIT_QUEUED,
    WAIT_STUCK,
    WAIT_NO_READING,
    WAIT_PASSTHROUGH,
    WAIT_NO_CARD,
};

/* A cause overrides those above it in this list. */
enum drain_cause {
    DRAIN_NONE,
    DRAIN_YIELD,
    DRAIN_EVICT,
    DRAIN_MAX_TIME,
    DRAIN_STOP,
    DRAIN_GUARD,
};

/* The code of a worker's `failed` message. */
enum worker_failure {
    WORKER_FAILURE_OTHER,
    WORKER_FAILURE_MODEL,
    WORKER_FAILURE_FAULT,
    WORKER_FAILURE_HANG,
    WORKER_FAILURE_CHANGED, /* the model's file was written to; a new worker may load it */
};

/* Returns {"op": op}. */
cJSON *message_new(enum message_op op);
enum message_op message_op(const cJSON *message);
const char *message_op_to_string(enum message_op op);

/* The names on the wire. The parsers return -EINVAL for any other. */
const char *priority_to_string(enum priority priority);
int priority_from_string(const char *name);
const char *lease_state_to_string(enum lease_state state);
int lease_state_from_string(const char *name);
const char *drain_cause_to_string(enum drain_cause cause);
int drain_cause_from_string(const char *name);
const char *outcome_to_string(enum outcome outcome);
int outcome_from_string(const char *name);
const char *refusal_to_string(enum refusal refusal);
int refusal_from_string(const char *name);
const char *wait_cause_to_string(enum wait_cause cause);
int wait_cause_from_string(const char *name);
const char *worker_failure_to_string(enum worker_failure failure);
int worker_failure_from_string(const char *name);
