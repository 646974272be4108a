#include "cli/blocking/wait.h"

#include <assert.h>
#include <poll.h>

#define FDS_MAX 8

bool wait_for_any(const int *fds, size_t n_fds, usec_t deadline_usec) {
    struct pollfd watched[FDS_MAX] = {0};

    assert(n_fds <= FDS_MAX);
    for (size_t i = 0; i < n_fds; i++)
        watched[i] = (struct pollfd){.fd = fds[i], .events = POLLIN};
    return poll(watched, n_fds, poll_timeout_msec(deadline_usec)) > 0 && watched[0].revents;
}
