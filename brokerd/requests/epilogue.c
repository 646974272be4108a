#include "brokerd/requests/epilogue.h"

/* The subject points to the history entry, until that has been written. */
static void on_close(void *subject) {
    struct history_entry **entry = (struct history_entry **)subject;

    if (*entry)
        (*entry)->holder = NULL;
    free(subject);
}

static bool outlasts_input(_unused_ void *subject) {
    return false;
}

static const struct connection_role role = {.outlasts_input = outlasts_input, .on_close = on_close};

void epilogue_begin(struct broker_lease *lease, struct history_entry *entry) {
    const struct lease *core_lease = &lease->core;

    /* A client that states no deadline is too old to send an exit status. */
    if (!entry || !lease->connection || !lease_job_has_exited(core_lease) ||
        !core_lease->grant_sent || !core_lease->request.states_deadline ||
        core_lease->exit_status >= 0)
        return;

    entry->holder = (struct history_entry **)malloc(sizeof(*entry->holder));
    if (!entry->holder)
        return;

    *entry->holder = entry;
    connection_set_role(TAKE_PTR(lease->connection), &role, (void *)entry->holder);
}

bool epilogue_handle(const struct call *call) {
    if (call->connection->role != &role)
        return false;
    if (message_op(call->message) != MESSAGE_FINISHED)
        return true;

    const struct history_entry *entry = *(struct history_entry **)call->connection->subject;
    int status = call_exit_status(call, -1);
    if (entry && status >= 0)
        json_set_int(entry->record, "exit_status", status);
    connection_finish(call->connection);
    return true;
}
