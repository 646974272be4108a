#include "client/lease/state.h"

#include <signal.h>

#define OVERDUE_USEC USEC_PER_SEC

static void call_handler(struct client_lease *lease, enum lease_event_type type,
                         const cJSON *message) {
    if (lease->on_event)
        lease->on_event(lease, &(struct lease_event){type, message}, lease->userdata);
}

void lease_state_end_progress(struct client_lease *lease) {
    if (!lease->attempt.progress_reported)
        return;
    lease->attempt.progress_reported = false;
    call_handler(lease, LEASE_EVENT_PROGRESS_ENDED, NULL);
}

void lease_state_emit(struct client_lease *lease, enum lease_event_type type,
                      const cJSON *message) {
    if (type == LEASE_EVENT_PROGRESS)
        lease->attempt.progress_reported = true;
    else
        lease_state_end_progress(lease);
    call_handler(lease, type, message);
}

static bool send_message(struct client_lease *lease, const cJSON *message) {
    return !lease->attempt.reattaching && broker_connection_send(&lease->connection, message) >= 0;
}

bool lease_state_send(struct client_lease *lease, enum message_op op, const char *key,
                      cJSON *item) {
    _cleanup_json_ cJSON *message = message_new(op);

    if (key)
        json_set(message, key, item);
    return send_message(lease, message);
}

void lease_state_send_signal(struct client_lease *lease, int signal_number) {
    _cleanup_json_ cJSON *message = message_new(MESSAGE_SIGNAL);

    json_set_int(message, "signal", signal_number);
    json_set_bool(message, "top_down", signal_number != SIGKILL);
    lease->attempt.unsent_signal = send_message(lease, message) ? 0 : signal_number;
}

void lease_state_send_ending(struct client_lease *lease) {
    if (lease->exit_status >= 0)
        (void)lease_state_send(lease, MESSAGE_FINISHED, "exit_status",
                               cJSON_CreateNumber(lease->exit_status));

    /* The broker ends a supervised lease by itself, once its last member has exited. */
    if (json_get_bool(lease->request, "supervised"))
        return;
    if (lease->exit_status < 0)
        (void)lease_state_send(lease, MESSAGE_FINISHED, NULL, NULL);
    (void)lease_state_send(lease, MESSAGE_RELEASE, NULL, NULL);
}

void lease_state_expect_by(struct client_lease *lease, usec_t due_usec) {
    broker_query_done(&lease->liveness);
    lease->attempt.overdue_usec = saturating_add(due_usec, OVERDUE_USEC);
}

void lease_state_set_ending(struct client_lease *lease) {
    lease->state = CLIENT_LEASE_ENDING;
    lease->lingering = false;
    lease_state_expect_by(lease, now_usec(CLOCK_MONOTONIC));
}

void lease_state_set_over(struct client_lease *lease, enum client_lease_failure failure) {
    lease->state = CLIENT_LEASE_OVER;
    lease->failure = failure;
    lease->attempt.offered = false;
    lease->lingering = false;
    host_estimate_done(&lease->estimate);
    broker_query_done(&lease->liveness);
    broker_connection_close(&lease->connection);
    lease_state_end_progress(lease);
}
