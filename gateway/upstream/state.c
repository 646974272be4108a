#include "gateway/upstream/state.h"

#include <stdarg.h>

/* After `stop`, replies get this long. With an engine's time to exit, that is under 10 s. */
#define STOP_PATIENCE_USEC (4 * USEC_PER_SEC)

void upstream_log(const struct upstream *upstream, int priority, const char *format, ...) {
    char text[2048];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    if (priority == LOG_INFO && upstream->settings->lease.quiet)
        priority = LOG_DEBUG;
    if (upstream->settings->is_only_model)
        log_message(priority, 0, "%s", text);
    else
        log_message(priority, 0, "%s: %s", upstream->entry->name, text);
}

void upstream_refuse_waiter(struct upstream_waiter *waiter) {
    list_remove(&waiter->link);
    waiter->refused = true;
}

void upstream_fail(struct upstream *upstream, const char *code, int exit_status, const char *format,
                   ...) {
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(upstream->failure, sizeof(upstream->failure), format, arguments);
    va_end(arguments);

    upstream->failure_code = code;
    upstream->exit_status = exit_status;
    upstream->wanted = false;
    upstream->changed = true;
    LIST_FOREACH(struct upstream_waiter, waiter, &upstream->waiters, link)
        upstream_refuse_waiter(waiter);
}

void upstream_leave(struct upstream *upstream, enum leave_cause cause) {
    struct upstream_turn *turn = &upstream->turn;

    if (cause == LEAVE_ASKED || cause == LEAVE_STOP) {
        upstream->wanted = false;
        upstream->last_cause = cause;
    }
    if (upstream->state == UPSTREAM_UNLOADED || cause <= turn->leaving)
        return;
    turn->leaving = cause;
    if (cause == LEAVE_STOP)
        turn->cut_off_usec = now_usec(CLOCK_MONOTONIC) + STOP_PATIENCE_USEC;
}
