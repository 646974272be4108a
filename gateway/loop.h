/* The gateway's parts, and the event loop on which one thread serves the clients, the engines and
 * the broker. */
#pragma once

#include "gateway/registration.h"
#include "gateway/routes/port.h"

/* Start from GATEWAY_INIT. It must not move once a part is open. */
struct gateway_loop {
    struct upstreams upstreams;
    struct proxy proxy;
    struct gateway_port port;
    struct registration registration;
    int signal_fd, config_fd, key_fd; /* each may be negative */

    struct pollfd *fds;
    size_t fds_capacity;
    int exit_status;
};

#define GATEWAY_INIT                                          \
    ((struct gateway_loop){.registration = REGISTRATION_INIT, \
                           .signal_fd = -EBADF,               \
                           .config_fd = -EBADF,               \
                           .key_fd = -EBADF})
void gateway_done(struct gateway_loop *gateway);

/* The first SIGINT or SIGTERM stops the gateway, and SIGHUP has it read its config file again. */
int gateway_catch_signals(struct gateway_loop *gateway);

/* Runs until `is_reached` says so, or the gateway has stopped and all its memory is back. The
 * function may be NULL. Returns whether the gateway goes on. */
bool gateway_run(struct gateway_loop *gateway,
                 bool (*is_reached)(const struct gateway_loop *gateway));
