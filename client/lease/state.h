/* What a client knows of its lease, and the events that report a change. lease.h is the interface
 * for callers. The functions here are the steps that lease.c and replies.c share. */
#pragma once

#include "client/lease/estimate.h"
#include "common/model-files.h"

enum client_lease_state {
    CLIENT_LEASE_UNSUBMITTED,
    CLIENT_LEASE_PREPARING, /* its model is being estimated */
    CLIENT_LEASE_WAITING,
    CLIENT_LEASE_HELD,
    CLIENT_LEASE_PARKED, /* and queued to get the card back */
    CLIENT_LEASE_ENDING, /* the broker is confirming that the memory is back */
    CLIENT_LEASE_OVER,   /* refused, freed, stuck or lost */
};

/* Why a lease is over without having been granted. */
enum client_lease_failure {
    CLIENT_LEASE_FAILURE_NONE,
    CLIENT_LEASE_FAILURE_USAGE,     /* its options are wrong */
    CLIENT_LEASE_FAILURE_INPUT,     /* its model is bad, or it could not be prepared */
    CLIENT_LEASE_FAILURE_NO_BROKER, /* the broker could not be reached */
    CLIENT_LEASE_FAILURE_NO_LEASE,  /* it was refused, withdrawn, or waited too long */
};

enum client_lease_parking {
    CLIENT_LEASE_PARKING_NONE,
    CLIENT_LEASE_PARKING_ASKED,
    CLIENT_LEASE_PARKING_ALLOWED,
};

enum lease_event_type {
    /* Before the grant. */
    LEASE_EVENT_NOT_ESTIMATED, /* berth-worker is missing, so the model's size is not counted */
    LEASE_EVENT_PREPARED,
    LEASE_EVENT_FAILED,         /* over: it could not be prepared or submitted; see `reason` */
    LEASE_EVENT_WAITING,        /* something new is in the way; see `reason` */
    LEASE_EVENT_PROGRESS,       /* its worker has loaded the message's `done` of `total` bytes */
    LEASE_EVENT_PROGRESS_ENDED, /* comes after progress, before any other event */
    LEASE_EVENT_REFUSED,        /* over: see `refusal` */
    LEASE_EVENT_GRANT_LAPSED, /* over: it was granted, and ended before the client had read that */
    LEASE_EVENT_GRANTED,      /* again after parking */

    /* While it is held. */
    LEASE_EVENT_CONTESTED, /* the grant warns of a stowaway */
    LEASE_EVENT_NOTICE,
    LEASE_EVENT_MESSAGE_REFUSED, /* the broker refused something that client_lease_tell() sent */
    LEASE_EVENT_WORKER_FAILED,
    LEASE_EVENT_DRAIN, /* `drain` has risen */
    LEASE_EVENT_PARK_REFUSED,
    LEASE_EVENT_PARKED,
    LEASE_EVENT_LINGERING,
    LEASE_EVENT_RELEASE_SLOW,
    LEASE_EVENT_ENDED, /* over: the message is `freed` or `stuck` */

    /* When the broker is away, or stopped. */
    LEASE_EVENT_BROKER_AWAY,
    LEASE_EVENT_BROKER_BACK,
    LEASE_EVENT_GAVE_UP_ABSENT,   /* over: the broker was not back in time */
    LEASE_EVENT_GAVE_UP_SILENT,   /* over: the broker takes connections but does not answer */
    LEASE_EVENT_ENDED_WHILE_AWAY, /* over */
    LEASE_EVENT_FORGOTTEN,        /* over: the restarted broker does not know the lease */
};

struct lease_event {
    enum lease_event_type type;
    const cJSON *message; /* the broker's message that caused it, or NULL */
};

struct client_lease;
/* Called once the lease's fields show the change. It must not call the client_lease_*() functions
 * that change this lease: do that after the call that raised the event has returned. */
typedef void lease_event_handler(const struct client_lease *lease, const struct lease_event *event,
                                 void *userdata);

/* What starts afresh with each submission and is of no use to callers. */
struct lease_attempt {
    char obstacle[384]; /* the code and the lease that it last waited for; empty if none */
    bool progress_reported, absence_reported, slow_release_reported;

    bool offered;      /* a grant has been read, but not yet all that the broker sent after it */
    uint64_t position; /* in the queue, when the broker last said */

    bool reattaching; /* the connection has not had its first answer */
    bool place_lost;  /* the next connection must send `acquire`, not `reattach` */
    int unsent_signal;
    usec_t lost_usec, redial_usec;
    usec_t overdue_usec; /* when to check that the broker is still answering */
};

/* Callers read these fields. They may change only `request` and `exit_status`. */
struct client_lease {
    const struct lease_options *options;
    char *socket_path; /* found once, since the usual search finds another while this one is down */
    cJSON *request;    /* the `acquire` message, which the caller may add to before submitting */

    enum client_lease_state state;
    enum client_lease_failure failure; /* in CLIENT_LEASE_OVER */
    int refusal;                       /* an enum refusal, or negative if there was none */
    enum drain_cause drain;            /* DRAIN_STOP also stands for the time limit */
    bool drain_enforced;               /* the broker has signalled the members itself */
    bool killed;                       /* by the guard, so there is no grace */
    enum client_lease_parking parking;
    bool idle;
    bool loading;        /* in CLIENT_LEASE_WAITING: it has a card, and its worker is starting */
    bool lingering;      /* a supervised job has exited, and other members live on */
    char leftovers[256]; /* names those members: "sccache (PID 7) and 2 more" */
    int exit_status;     /* the job's, which is reported with its end; negative if there is none */
    bool worker_failed;  /* the worker is gone for good, and the lease goes on */
    char id[320];
    cJSON *grant;        /* the `granted` message with its `env` completed, or NULL before it */
    struct error reason; /* why it waits, is drained, or failed */
    usec_t submitted_usec;

    /* The library's own. */
    lease_event_handler *on_event;
    void *userdata;
    int epoll_fd;
    struct model_files model;
    struct host_estimate estimate;
    bool prepared, submit_when_prepared;
    struct broker_connection connection; /* closed while the broker is away */
    struct broker_query liveness;        /* runs while a wait or an ending is overdue */
    struct lease_attempt attempt;
};

void lease_state_emit(struct client_lease *lease, enum lease_event_type type, const cJSON *message);
void lease_state_end_progress(struct client_lease *lease);

/* Takes `item`. Returns false if the broker is away, and the message was dropped. */
bool lease_state_send(struct client_lease *lease, enum message_op op, const char *key, cJSON *item);
/* If the broker is away, the signal is sent once it is back. */
void lease_state_send_signal(struct client_lease *lease, int signal_number);
/* Says that the work is done. It is repeated to a broker that has restarted. */
void lease_state_send_ending(struct client_lease *lease);

/* Checks on the broker a moment after `due_usec`, unless the wait or the ending is over by then. */
void lease_state_expect_by(struct client_lease *lease, usec_t due_usec);
void lease_state_set_ending(struct client_lease *lease);
void lease_state_set_over(struct client_lease *lease, enum client_lease_failure failure);
