#include "gateway/loop.h"

#include <signal.h>
#include <sys/signalfd.h>

#include "common/array.h"
#include "gateway/catalog/watch.h"
#include "gateway/routes/key.h"

enum {
    WATCH_CLIENTS,
    WATCH_ENGINES,
    WATCH_BROKER,
    WATCH_SIGNALS,
    WATCH_CONFIG,
    WATCH_KEY,
    N_WATCHES
};

void gateway_done(struct gateway_loop *gateway) {
    proxy_done(&gateway->proxy);
    gateway_port_done(&gateway->port);
    registration_done(&gateway->registration);
    upstreams_done(&gateway->upstreams);
    http_client_free(gateway->upstreams.settings.http);
    safe_close(gateway->signal_fd);
    safe_close(gateway->config_fd);
    safe_close(gateway->key_fd);
    free(gateway->fds);
}

static sigset_t ending_signals(void) {
    sigset_t signals;

    (void)sigemptyset(&signals);
    (void)sigaddset(&signals, SIGINT);
    (void)sigaddset(&signals, SIGTERM);
    return signals;
}

int gateway_catch_signals(struct gateway_loop *gateway) {
    sigset_t signals = ending_signals();

    if (gateway->upstreams.catalog.config_path)
        (void)sigaddset(&signals, SIGHUP);
    gateway->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (gateway->signal_fd < 0)
        return negative_errno();
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGCHLD, SIG_DFL);
    return -pthread_sigmask(SIG_BLOCK, &signals, NULL);
}

static void reload(struct gateway_loop *gateway) {
    struct error error;

    if (upstreams_read(&gateway->upstreams, &error) < 0)
        log_error("%s; the old settings stay", error.message);
    else
        log_info("read %s again", gateway->upstreams.catalog.config_path);
}

/* A second signal kills the process, which spares the wait for the memory to come back. */
static void take_signals(struct gateway_loop *gateway) {
    struct signalfd_siginfo received;
    sigset_t signals = ending_signals();
    bool ends = false;

    while (read(gateway->signal_fd, &received, sizeof(received)) > 0)
        if (received.ssi_signo == SIGHUP)
            reload(gateway);
        else
            ends = true;
    if (ends) {
        upstreams_stop(&gateway->upstreams, true);
        (void)pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    }
}

/* A gateway for one model ends with that model's `stop`, and if its first load fails: that failure
 * would only recur. */
static void check_for_end(struct gateway_loop *gateway, const struct upstream *only) {
    bool never_loads = only && only->failure_code && only->n_loads == 0;

    if (gateway->upstreams.stopping ||
        !(gateway->registration.stop_asked || never_loads || (only && only->stop_asked)))
        return;
    if (never_loads && !gateway->registration.stop_asked)
        gateway->exit_status = only->exit_status;
    upstreams_stop(&gateway->upstreams, false);
}

/* Requests and upstreams act on each other, so both are stepped until neither has more to do. */
static usec_t step(struct gateway_loop *gateway) {
    const struct upstream *only = upstreams_only(&gateway->upstreams);
    usec_t deadline_usec;

    do {
        check_for_end(gateway, only);
        deadline_usec = proxy_step(&gateway->proxy);
    } while (upstreams_step(&gateway->upstreams));
    registration_report(&gateway->registration, &gateway->upstreams);
    return deadline_usec;
}

static void wait_for_work(struct gateway_loop *gateway, usec_t deadline_usec) {
    const struct upstreams *upstreams = &gateway->upstreams;
    const usec_t deadlines_usec[] = {
        deadline_usec,
        upstreams->room_usec,
        http_server_deadline(gateway->port.server),
        http_client_deadline(upstreams->settings.http),
        registration_deadline(&gateway->registration),
    };
    const int own_fds[N_WATCHES] = {
        [WATCH_CLIENTS] = http_server_fd(gateway->port.server),
        [WATCH_ENGINES] = http_client_fd(upstreams->settings.http),
        [WATCH_BROKER] = gateway->registration.connection.wire.fd,
        [WATCH_SIGNALS] = gateway->signal_fd,
        [WATCH_CONFIG] = gateway->config_fd,
        [WATCH_KEY] = gateway->key_fd,
    };
    size_t n_fds = 0;

    deadline_usec = earliest_usec(deadlines_usec, ELEMENTSOF(deadlines_usec));
    for (; n_fds < N_WATCHES; n_fds++)
        gateway->fds[n_fds] = (struct pollfd){own_fds[n_fds], POLLIN, 0};
    LIST_FOREACH(struct upstream, upstream, &upstreams->all, link) {
        usec_t own_usec = upstream_deadline(upstream);

        n_fds += upstream_watch(upstream, gateway->fds + n_fds);
        deadline_usec = MIN(deadline_usec, own_usec);
    }
    (void)poll(gateway->fds, n_fds, poll_timeout_msec(deadline_usec));
}

/* Only those that have news are looked at, so a chunk costs no more when many models are loaded. */
static void process_upstreams(struct gateway_loop *gateway) {
    const struct pollfd *fds = gateway->fds + N_WATCHES;
    usec_t now = now_usec(CLOCK_MONOTONIC);

    LIST_FOREACH(struct upstream, upstream, &gateway->upstreams.all, link) {
        struct pollfd own[UPSTREAM_FDS_MAX];
        bool is_due = now >= upstream_deadline(upstream);

        for (size_t n_fds = upstream_watch(upstream, own); n_fds > 0; n_fds--)
            is_due |= (fds++)->revents != 0;
        if (is_due)
            upstream_process(upstream);
    }
}

static void process(struct gateway_loop *gateway) {
    const struct pollfd *fds = gateway->fds;

    /* First, while the upstreams are still those whose descriptors were polled. */
    process_upstreams(gateway);

    /* A request that comes just after the file was saved gets the new settings. */
    if (fds[WATCH_CONFIG].revents &&
        file_watch_read(gateway->config_fd, gateway->upstreams.catalog.config_path))
        reload(gateway);
    if (fds[WATCH_SIGNALS].revents)
        take_signals(gateway);

    /* In this order, what an engine has sent reaches its client in the same turn. */
    http_client_process(gateway->upstreams.settings.http);
    http_server_process(gateway->port.server);

    if (fds[WATCH_BROKER].revents ||
        now_usec(CLOCK_MONOTONIC) >= registration_deadline(&gateway->registration))
        registration_process(&gateway->registration);
    if (fds[WATCH_KEY].revents)
        gateway_key_answer(gateway->key_fd, gateway->port.key);
}

bool gateway_run(struct gateway_loop *gateway,
                 bool (*is_reached)(const struct gateway_loop *gateway)) {
    const struct upstreams *upstreams = &gateway->upstreams;

    for (;;) {
        usec_t deadline_usec = step(gateway);
        if (upstreams->stopping && upstreams_are_unloaded(upstreams))
            return false;
        if (!upstreams->stopping && is_reached && is_reached(gateway))
            return true;

        if (ARRAY_RESERVE(gateway->fds, gateway->fds_capacity,
                          N_WATCHES + upstreams->count * UPSTREAM_FDS_MAX) < 0) {
            (void)log_oom();
            gateway->exit_status = EXIT_FAILURE;
            return false;
        }
        wait_for_work(gateway, deadline_usec);
        process(gateway);
    }
}
