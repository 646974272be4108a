#include "cli/blocking/lease.h"

#include "cli/blocking/wait.h"

bool lease_wait(struct client_lease *lease, int other_fd) {
    bool readable = WAIT_FOR(client_lease_deadline(lease), other_fd, client_lease_fd(lease));

    client_lease_process(lease);
    return readable;
}

static int wait_while(struct client_lease *lease, enum client_lease_state state) {
    while (lease->state == state)
        (void)lease_wait(lease, -EBADF);
    return client_lease_exit_status(lease);
}

int lease_prepare(struct client_lease *lease, const struct lease_options *options,
                  char *const *job) {
    return lease_prepare_with(lease, options, job, view_lease_event, NULL);
}

int lease_prepare_with(struct client_lease *lease, const struct lease_options *options,
                       char *const *job, lease_event_handler *on_event, void *userdata) {
    int r = client_lease_open(lease, on_event, userdata);
    if (r < 0) {
        (void)log_error_errno(r, "cannot watch for the broker: %m");
        return EXIT_FAILURE;
    }

    client_lease_prepare(lease, options, job);
    return wait_while(lease, CLIENT_LEASE_PREPARING);
}

int lease_acquire(struct client_lease *lease) {
    client_lease_submit(lease);
    return wait_while(lease, CLIENT_LEASE_WAITING);
}

void lease_finish(struct client_lease *lease) {
    client_lease_end(lease);
    (void)wait_while(lease, CLIENT_LEASE_ENDING);
}
