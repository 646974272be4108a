#include "client/lease/describe.h"

#include "client/lease/report.h"
#include "common/text.h"

#define SAY(priority, ...) (buffer_printf(out, __VA_ARGS__), (priority))

/* The broker's reasons for these two codes are whole sentences. */
static const char *refusal_prefix(const struct client_lease *lease) {
    return lease->refusal == REFUSAL_MODEL || lease->refusal == REFUSAL_TIMEOUT ? "" : "no lease: ";
}

int lease_event_describe(const struct client_lease *lease, const struct lease_event *event,
                         struct buffer *out) {
    const char *id = lease->id,
               *reason = json_get_string(event->message, "reason", lease->reason.message);
    usec_t start_usec = json_get_seconds(event->message, "estimate_start_s", 0);
    bool failed = lease->failure != CLIENT_LEASE_FAILURE_NONE;

    switch (event->type) {
    case LEASE_EVENT_NOT_ESTIMATED:
        return SAY(LOG_WARNING,
                   "berth-worker is not beside berthctl, so only --host-mib counts as host RAM");
    case LEASE_EVENT_FAILED:
        return SAY(LOG_ERR, "%s", reason);
    case LEASE_EVENT_WAITING:
        if (start_usec < USEC_PER_SEC)
            return SAY(LOG_INFO, "waiting: %s", reason);
        return SAY(LOG_INFO, "waiting: %s; it should start in about %s", reason,
                   FORMAT_DURATION(start_usec));
    case LEASE_EVENT_REFUSED:
        return SAY(LOG_ERR, "%s%s", refusal_prefix(lease), reason);
    case LEASE_EVENT_GRANT_LAPSED:
        return SAY(LOG_ERR, "no lease: %s", reason);
    case LEASE_EVENT_GRANTED:
        if (!isempty(json_get_string(lease->grant, "parent", NULL)))
            return SAY(LOG_INFO, "%s borrows %s from %s", id,
                       json_get_string(lease->grant, "card", "a card"),
                       json_get_string(lease->grant, "parent", ""));
        if (!*lease->attempt.obstacle)
            break;
        return SAY(LOG_INFO, "%s has %s", id, json_get_string(lease->grant, "card", "a card"));
    case LEASE_EVENT_CONTESTED:
    case LEASE_EVENT_MESSAGE_REFUSED:
        return SAY(LOG_WARNING, "%s", reason);
    case LEASE_EVENT_NOTICE:
        return SAY(LOG_WARNING, "%s", json_get_string(event->message, "text", ""));
    case LEASE_EVENT_WORKER_FAILED:
        return SAY(LOG_ERR, "the worker failed: %s", reason);
    case LEASE_EVENT_DRAIN:
        if (lease->drain == DRAIN_STOP)
            return SAY(LOG_WARNING, "stopping %s: %s", id, reason);
        return SAY(LOG_INFO, "draining %s: %s", id, reason);
    case LEASE_EVENT_PARK_REFUSED:
        return SAY(LOG_INFO, "not parking: %s", reason);
    case LEASE_EVENT_PARKED:
        return SAY(LOG_INFO, "%s is parked", id);
    case LEASE_EVENT_RELEASE_SLOW:
        return SAY(LOG_INFO, "waiting for %s's memory to come back", id);
    case LEASE_EVENT_ENDED:
        report_ending(out, event->message);
        return message_op(event->message) == MESSAGE_STUCK || json_get(event->message, "killed")
                   ? LOG_WARNING
                   : LOG_INFO;
    case LEASE_EVENT_BROKER_AWAY:
        return SAY(LOG_INFO, "the broker is away; %s",
                   lease->state == CLIENT_LEASE_WAITING ? "still waiting"
                                                        : "the lease holds meanwhile");
    case LEASE_EVENT_BROKER_BACK:
        return SAY(LOG_INFO, "the broker is back");
    case LEASE_EVENT_GAVE_UP_ABSENT:
        if (failed)
            return SAY(LOG_ERR, "no lease: the broker went away, and was not back within --wait");
        return SAY(LOG_WARNING, "the broker is away; it will check %s's memory when it is back",
                   id);
    case LEASE_EVENT_GAVE_UP_SILENT:
        if (failed)
            return SAY(LOG_ERR, "no lease: --wait is over, and the broker does not answer");
        return SAY(LOG_WARNING, "the broker does not answer; checking %s's memory is left to it",
                   id);
    case LEASE_EVENT_ENDED_WHILE_AWAY:
        return SAY(LOG_INFO, "%s ended while the broker was away", id);
    case LEASE_EVENT_FORGOTTEN:
        return SAY(LOG_WARNING,
                   "the restarted broker does not know %s (%s); the job goes on unprotected", id,
                   reason);
    case LEASE_EVENT_PREPARED:
    case LEASE_EVENT_PROGRESS:
    case LEASE_EVENT_PROGRESS_ENDED:
    case LEASE_EVENT_LINGERING:
        break;
    }
    return LOG_DEBUG;
}
