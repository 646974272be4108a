#include "gateway/loop.h"

#include <poll.h>

enum {
    WATCH_CLIENTS,
    WATCH_WORKER,
    WATCH_BROKER,
    WATCH_STOP,
    N_WATCHES
};

int gateway_run(struct proxy *proxy, int stop_fd) {
    struct http_server *server = api_server_http(proxy->server);
    struct client_lease *lease = &proxy->upstream->lease;

    for (;;) {
        usec_t deadline_usec = proxy_step(proxy);
        if (proxy->stopped)
            return proxy->exit_status;

        struct pollfd fds[N_WATCHES] = {
            [WATCH_CLIENTS] = {http_server_fd(server), POLLIN, 0},
            [WATCH_WORKER] = {http_client_fd(proxy->client), POLLIN, 0},
            [WATCH_BROKER] = {client_lease_fd(lease), POLLIN, 0},
            [WATCH_STOP] = {stop_fd, POLLIN, 0},
        };
        const usec_t deadlines_usec[] = {http_server_deadline(server),
                                         http_client_deadline(proxy->client),
                                         client_lease_deadline(lease)};
        for (size_t i = 0; i < ELEMENTSOF(deadlines_usec); i++)
            deadline_usec = MIN(deadline_usec, deadlines_usec[i]);

        (void)poll(fds, N_WATCHES, poll_timeout_msec(deadline_usec));
        if (fds[WATCH_STOP].revents)
            return EXIT_SUCCESS;

        /* In this order, what the worker has sent reaches its client in the same turn. */
        http_client_process(proxy->client);
        http_server_process(server);
        client_lease_process(lease);
    }
}

void gateway_wait_while(struct client_lease *lease, enum client_lease_state state) {
    while (lease->state == state) {
        (void)poll(&(struct pollfd){client_lease_fd(lease), POLLIN, 0}, 1,
                   poll_timeout_msec(client_lease_deadline(lease)));
        client_lease_process(lease);
    }
}
