#include "brokerd/broker.h"

#include <inttypes.h>
#include <signal.h>
#include <systemd/sd-daemon.h>

#include "brokerd/http/web.h"
#include "brokerd/loop.h"
#include "brokerd/requests/status.h"
#include "brokerd/socket/connection.h"
#include "brokerd/store/history.h"
#include "brokerd/worker/worker.h"
#include "common/text.h"
#include "common/version.h"

/* How long the first status may be held back for the first readings. */
#define FIRST_READINGS_USEC (2 * USEC_PER_SEC)

static void on_report(void *userdata, const struct event *event) {
    events_add(userdata, event);
}

static int on_save_grant(void *userdata, struct lease *lease) {
    return state_save_grant(userdata, broker_lease_of(lease));
}

static const struct core_hooks hooks = {.report = on_report, .save_grant = on_save_grant};

static int on_deadline(_unused_ sd_event_source *source, _unused_ uint64_t usec,
                       _unused_ void *userdata) {
    return 0; /* the turn that follows does the work */
}

static int turn(struct broker *broker, usec_t latest_usec) {
    struct core *core = &broker->core;
    usec_t deadline_usec;

    /* One lease at a time, since acting on one can change the rest. Readings are started as early
     * as can be, to run while the records are written. */
    do {
        deadline_usec = core_advance(core, now_usec(CLOCK_MONOTONIC));
        cards_sync(broker);

        struct lease *lease = core_next_changed(core);
        if (lease)
            broker_lease_sync(broker_lease_of(lease));
    } while (core->touched || !list_is_empty(&core->changed));

    state_commit(broker);
    connections_flush(broker);
    if (core->touched) /* a client turned out to be gone */
        deadline_usec = 0;
    return loop_set_timer(broker->loop, &broker->deadline, MIN(deadline_usec, latest_usec),
                          on_deadline, broker);
}

/* One turn, then one event, or none by `latest_usec`. */
static int iterate(struct broker *broker, usec_t latest_usec) {
    int r = turn(broker, latest_usec);
    if (r >= 0)
        r = sd_event_prepare(broker->loop);
    if (r == 0)
        r = sd_event_wait(broker->loop, USEC_INFINITY);
    if (r > 0) {
        core_set_time(&broker->core, now_usec(CLOCK_MONOTONIC));
        r = sd_event_dispatch(broker->loop);
    }
    return r < 0 ? log_error_errno(r, "the event loop failed: %m") : 0;
}

static void file_finished_leases(struct broker *broker) {
    const struct config *config = broker->config;

    for (cJSON *record; (record = cJSON_DetachItemFromArray(broker->finished, 0));) {
        web_lease_finished(broker->web, record);
        int r = history_append(config->state_dir, config->history_bytes, record);
        if (r < 0)
            log_warning_errno(r, "cannot add to the history in %s: %m", config->state_dir);
        cJSON_Delete(record);
    }
}

void broker_keep_house(struct broker *broker) {
    events_log(&broker->events);
    web_event_added(broker->web);
    file_finished_leases(broker);
    state_compact(broker);
}

static int on_housekeeping(_unused_ sd_event_source *source, void *userdata) {
    broker_keep_house(userdata);
    return 0;
}

void broker_want_housekeeping(struct broker *broker) {
    (void)sd_event_source_set_enabled(broker->housekeeping, SD_EVENT_ONESHOT);
}

static void reload(struct broker *broker) {
    (void)sd_notifyf(false, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, now_usec(CLOCK_MONOTONIC));
    if (config_reload(broker->argc, broker->argv, broker->config) >= 0) {
        web_reload(broker->web);
        cards_reload(broker);
        log_info("reloaded the settings");
    }
    (void)sd_notify(false, "READY=1");
}

static int on_signal(_unused_ sd_event_source *source, const struct signalfd_siginfo *info,
                     void *userdata) {
    struct broker *broker = userdata;

    if (info->ssi_signo == SIGHUP)
        reload(broker);
    else if (info->ssi_signo == SIGCHLD)
        worker_reap_children(broker);
    else
        broker->stopping = true;
    return 0;
}

static int open_loop(struct broker *broker) {
    static const int signals[] = {SIGTERM, SIGINT, SIGHUP, SIGCHLD};
    sigset_t mask;

    (void)sigemptyset(&mask);

    int r = sd_event_new(&broker->loop);
    for (size_t i = 0; i < ELEMENTSOF(signals) && r >= 0; i++) {
        (void)sigaddset(&mask, signals[i]);
        (void)sigprocmask(SIG_BLOCK, &mask, NULL);
        r = sd_event_add_signal(broker->loop, NULL, signals[i], on_signal, broker);
    }
    if (r >= 0)
        r = sd_event_add_defer(broker->loop, &broker->housekeeping, on_housekeeping, broker);
    if (r >= 0)
        r = sd_event_source_set_priority(broker->housekeeping, SD_EVENT_PRIORITY_IDLE);
    if (r >= 0)
        r = sd_event_set_watchdog(broker->loop, true);
    return r < 0 ? log_error_errno(r, "cannot set up the event loop: %m") : 0;
}

static cJSON *web_status(void *userdata) {
    return status_build(userdata);
}

static cJSON *web_event_after(void *userdata, uint64_t seq) {
    return events_parse_after(&((struct broker *)userdata)->events, seq);
}

static int start(struct broker *broker) {
    const struct web_source source = {web_status, web_event_after, broker};

    core_set_time(&broker->core, now_usec(CLOCK_MONOTONIC));
    broker->finished = cJSON_CreateArray();
    int r = broker->finished ? open_loop(broker) : log_oom();

    /* Whatever a second broker would collide with is claimed before anything is changed. */
    if (r >= 0)
        r = listener_claim(broker);
    if (r >= 0)
        r = cards_open(broker);
    if (r >= 0)
        r = state_open(broker);
    if (r >= 0 && broker->config->http_address)
        r = web_new(broker->loop, broker->config, source, &broker->web);

    usec_t latest_usec = broker_now(broker) + FIRST_READINGS_USEC;
    while (r >= 0 && !cards_are_read(broker) && broker_now(broker) < latest_usec)
        r = iterate(broker, latest_usec);
    return r < 0 ? r : listener_start(broker);
}

static void broker_done(struct broker *broker) {
    if (broker->state.open)
        broker_keep_house(broker);

    web_free(broker->web);
    listener_done(&broker->listener);
    LIST_FOREACH(struct broker_lease, broker_lease, &broker->broker_leases, link)
        broker_lease_free(broker_lease);
    cards_done(broker);
    state_done(&broker->state);
    events_done(&broker->events);
    cJSON_Delete(broker->finished);
    loop_drop(&broker->deadline);
    loop_drop(&broker->housekeeping);
    sd_event_unref(broker->loop);
}

int broker_run(struct config *config, int argc, char *const *argv) {
    _cleanup_(broker_done) struct broker broker = {.config = config, .argc = argc, .argv = argv};

    core_init(&broker.core, config, &hooks, &broker);
    listener_init(&broker.listener);
    state_init(&broker.state);
    list_init(&broker.broker_leases);

    int r = start(&broker);
    if (r < 0)
        return r;

    log_info("version %s, listening on %s", BERTH_VERSION, broker.listener.path);
    (void)sd_notify(false, "READY=1");
    while (r >= 0 && !broker.stopping)
        r = iterate(&broker, USEC_INFINITY);
    (void)sd_notify(false, "STOPPING=1");
    return r;
}
