#include "brokerd/broker.h"

#include <inttypes.h>
#include <signal.h>
#include <systemd/sd-daemon.h>

#include "brokerd/cards/host-monitor.h"
#include "brokerd/config/check.h"
#include "brokerd/config/load.h"
#include "brokerd/events/event-log.h"
#include "brokerd/http/web.h"
#include "brokerd/leases/messages.h"
#include "brokerd/leases/privacy.h"
#include "brokerd/leases/scans.h"
#include "brokerd/leases/sync.h"
#include "brokerd/loop.h"
#include "brokerd/requests/dispatch.h"
#include "brokerd/requests/epilogue.h"
#include "brokerd/requests/status.h"
#include "brokerd/socket/listener.h"
#include "brokerd/store/past-runs.h"
#include "common/version.h"

/* How long the first status may be held back for the first readings. */
#define FIRST_READINGS_USEC (2 * USEC_PER_SEC)
/* The log and the history wait this long after a grant, to leave the cores to the starting job. */
#define JOB_START_USEC (3 * USEC_PER_MSEC)

struct broker {
    struct config *config;
    int argc;
    char *const *argv;

    sd_event *loop;
    sd_event_source *deadline, *housekeeping;
    uint64_t housekept_seq;   /* the last event that housekeeping has seen */
    usec_t housekeeping_usec; /* it is put off until then; 0 if it is not */
    bool stopping;

    struct core core;
    struct events events;
    struct event_log log;
    struct connections connections;
    struct listener listener;
    struct cards cards;
    struct leases leases;
    struct store store;
    struct history history;
    struct requests requests;
    struct web *web;
};

static void on_report(void *userdata, const struct event *event) {
    events_add(&((struct broker *)userdata)->events, event);
}

static int on_save_grant(void *userdata, struct lease *lease) {
    return store_save_grant(&((struct broker *)userdata)->store, broker_lease_of(lease));
}

/* A gateway or an engine that queues again withdraws requests all day, and nobody made those. */
static bool belongs_in_history(const struct lease *lease) {
    if (lease->card)
        return !lease->placeholder;
    return lease->outcome == OUTCOME_REFUSED && !lease->request.from_gateway &&
           !lease->request.passive &&
           (lease->refusal == REFUSAL_TIMEOUT || lease->refusal == REFUSAL_CANCELLED);
}

/* A job is waiting for this message, so it does not wait for the rest of the turn. */
static void send_grant(struct broker *broker) {
    store_commit(&broker->store);
    connections_flush(&broker->connections);
    if (!broker->housekeeping_usec)
        broker->housekeeping_usec = broker->core.now_usec + JOB_START_USEC;
}

static void sync_lease(struct broker *broker, struct broker_lease *lease) {
    bool grant_was_sent = lease->core.grant_sent;

    if (!broker_lease_sync(lease))
        return;

    bool is_new_grant = lease->core.grant_sent && !grant_was_sent;
    bool is_saved = TAKE_VALUE(lease->saved_as_sent, false) && lease->core.drain == DRAIN_NONE;
    if (is_new_grant && is_saved)
        send_grant(broker);
    store_stage_lease(&broker->store, lease);
    if (is_new_grant && !is_saved)
        send_grant(broker);
    if (lease->core.state != LEASE_CLOSED)
        return;

    if (belongs_in_history(&lease->core)) {
        cJSON *record = message_history(lease);

        if (lease->core.card)
            web_lease_finished(broker->web, record);
        epilogue_begin(lease, history_add(&broker->history, record));
    }
    broker_lease_free(lease);
}

static int on_deadline(_unused_ sd_event_source *source, _unused_ uint64_t usec,
                       _unused_ void *userdata) {
    return 0; /* the turn that follows does the work */
}

/* The log and the dashboard wait for a quiet moment, unless a flood of events leaves none. */
static void plan_housekeeping(struct broker *broker) {
    broker->housekeeping_usec = 0;
    if (broker->events.last - broker->log.seq >= EVENTS_KEPT / 2)
        event_log_catch_up(&broker->log, &broker->events, false);
    if (broker->housekept_seq != broker->events.last ||
        (broker->log.seq != broker->events.last && !broker->log.writing))
        (void)sd_event_source_set_enabled(broker->housekeeping, SD_EVENT_ONESHOT);
    else
        history_flush(&broker->history, false); /* entries that have waited, or failed before */
}

static int on_housekeeping(_unused_ sd_event_source *source, void *userdata) {
    struct broker *broker = userdata;

    broker->housekept_seq = broker->events.last;
    history_flush(&broker->history, false);
    event_log_catch_up(&broker->log, &broker->events, false);
    web_event_added(broker->web);
    store_compact(&broker->store);
    return 0;
}

static int turn(struct broker *broker, usec_t latest_usec) {
    struct core *core = &broker->core;
    usec_t deadline_usec;

    /* One lease at a time, since acting on one can change the rest. Readings are started as early
     * as can be, to run while the records are written. */
    do {
        deadline_usec = core_advance(core, now_usec(CLOCK_MONOTONIC));
        requests_catch_up(&broker->requests);
        host_monitor_sync(broker->leases.guard_thread, core, &broker->cards.probe);
        cards_sync(&broker->cards);
        scans_sync(&broker->leases);

        struct lease *lease = core->touched ? NULL : core_next_changed(core);
        if (lease)
            sync_lease(broker, broker_lease_of(lease));
    } while (core->touched || !list_is_empty(&core->changed));

    store_commit(&broker->store);
    requests_catch_up(&broker->requests);
    connections_flush(&broker->connections);
    if (core->now_usec < broker->housekeeping_usec)
        deadline_usec = MIN(deadline_usec, broker->housekeeping_usec);
    else
        plan_housekeeping(broker);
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

struct reload {
    struct background_job job;
    struct broker *broker;
    struct config config;
    char *token;
    int result, token_result;
};

static struct reload *reload_of(struct background_job *job) {
    return CONTAINER_OF(job, struct reload, job);
}

static void read_settings(struct background_job *job) {
    struct reload *reload = reload_of(job);
    struct error error;

    reload->result = config_load(reload->broker->argc, reload->broker->argv, &reload->config);
    if (reload->result >= 0 && reload->broker->web)
        reload->token_result = config_read_token(&reload->config, &reload->token, &error);
    if (reload->token_result < 0)
        log_error("%s; the old token stays", error.message);
}

static void apply_settings(struct background_job *job) {
    struct reload *reload = reload_of(job);
    struct broker *broker = reload->broker;

    if (reload->result < 0)
        log_warning("the reload failed; the old settings stay");
    else {
        config_replace(broker->config, &reload->config);
        if (reload->token_result >= 0)
            (void)web_set_token(broker->web, TAKE_PTR(reload->token));
        cards_reload(&broker->cards);
        log_info("reloaded the settings");
    }
    (void)sd_notify(false, "READY=1");
}

static void free_reload(struct background_job *job) {
    config_done(&reload_of(job)->config);
    free(reload_of(job)->token);
    free(reload_of(job));
}

static int start_reload(struct broker *broker) {
    static const struct background_job_type type = {read_settings, apply_settings, free_reload};

    struct reload *reload = calloc(1, sizeof(*reload));
    if (!reload)
        return log_oom();

    (void)sd_notifyf(false, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, now_usec(CLOCK_MONOTONIC));
    reload->broker = broker;
    background_submit(broker->requests.caller_thread, &reload->job, &type);
    return 0;
}

static int on_signal(_unused_ sd_event_source *source, const struct signalfd_siginfo *info,
                     void *userdata) {
    struct broker *broker = userdata;

    if (info->ssi_signo == SIGHUP)
        (void)start_reload(broker);
    else if (info->ssi_signo == SIGCHLD)
        leases_reap_workers(&broker->leases);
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

    /* The threads start only now, so that they inherit the blocked signals. */
    if (r >= 0)
        r = background_new(broker->loop, BACKGROUND_STRICT, &broker->log.thread);
    if (r >= 0)
        r = background_new(broker->loop, BACKGROUND_STRICT, &broker->history.thread);
    if (r >= 0)
        r = background_new(broker->loop, BACKGROUND_RELAXED, &broker->leases.scan_thread);
    if (r >= 0)
        r = background_new(broker->loop, BACKGROUND_STRICT, &broker->leases.guard_thread);
    if (r >= 0)
        r = background_new(broker->loop, BACKGROUND_RELAXED, &broker->requests.caller_thread);
    if (r < 0)
        return log_error_errno(r, "cannot set up the event loop: %m");

    broker->connections.loop = broker->cards.setup.loop = broker->loop;
    broker->leases.loop = broker->leases.worker_setup.loop = broker->loop;
    return 0;
}

static cJSON *web_status(void *userdata) {
    return status_build(&((struct broker *)userdata)->requests, READER_ANONYMOUS);
}

static cJSON *web_event_after(void *userdata, uint64_t seq) {
    return events_parse_after(&((struct broker *)userdata)->events, seq);
}

/* Gives each part what it works with. */
static void broker_init(struct broker *broker) {
    static const struct core_hooks hooks = {.report = on_report, .save_grant = on_save_grant};
    const struct config *config = broker->config;
    struct core *core = &broker->core;

    core_init(core, &config->policy, &hooks, broker);
    core_set_time(core, now_usec(CLOCK_MONOTONIC));

    broker->connections =
        (struct connections){.on_message = requests_dispatch, .userdata = &broker->requests};
    broker->listener = (struct listener){.fd = -EBADF};
    broker->cards = (struct cards){
        .setup = {.core = core, .on_reading = scans_take_reading, .userdata = &broker->leases},
        .config = config,
    };
    broker->leases = (struct leases){
        .core = core,
        .config = config,
        .cards = &broker->cards,
        .worker_setup = {.core = core, .config = config},
    };
    broker->store = (struct store){&broker->leases,
                                   &broker->cards,
                                   &broker->events,
                                   &broker->history,
                                   {.dir_fd = -EBADF, .fd = -EBADF}};
    broker->history = (struct history){.config = config};
    broker->requests = (struct requests){
        .core = core,
        .config = config,
        .connections = &broker->connections,
        .leases = &broker->leases,
        .cards = &broker->cards,
        .events = &broker->events,
        .store = &broker->store,
        .history = &broker->history,
    };

    connections_init(&broker->connections);
    leases_init(&broker->leases);
    list_init(&broker->history.entries);
    requests_init(&broker->requests);
    if (geteuid() == 0)
        broker->leases.worker_setup.groups = spawn_find_gpu_groups();
}

static int start(struct broker *broker) {
    const struct web_source source = {web_status, web_event_after, broker};

    /* Whatever a second broker would collide with is claimed before anything is changed. */
    int r = open_loop(broker);
    if (r >= 0)
        r = listener_claim(&broker->listener, broker->config);
    broker->leases.socket_path = broker->listener.path;
    if (r >= 0)
        r = cards_open(&broker->cards);
    if (r >= 0)
        r = store_open(&broker->store);
    if (r >= 0)
        past_runs_load(&broker->core, broker->config->state_dir);
    broker->log.seq = broker->events.last_restored;
    if (r >= 0 && broker->config->http_address)
        r = web_new(broker->loop, broker->config, source, &broker->web);

    usec_t latest_usec = broker->core.now_usec + FIRST_READINGS_USEC;
    while (r >= 0 && !cards_are_read(&broker->cards) && broker->core.now_usec < latest_usec)
        r = iterate(broker, latest_usec);
    return r < 0 ? r : listener_start(&broker->listener, broker->config, &broker->connections);
}

static void broker_done(struct broker *broker) {
    if (broker->store.open) {
        store_close(&broker->store);
        history_flush(&broker->history, true);
        event_log_catch_up(&broker->log, &broker->events, true);
    }

    background_free(broker->requests.caller_thread);
    history_done(&broker->history);
    background_free(broker->log.thread);
    web_free(broker->web);
    leases_done(&broker->leases);
    connections_done(&broker->connections);
    listener_done(&broker->listener);
    cards_done(&broker->cards);
    store_done(&broker->store);
    events_done(&broker->events);
    loop_drop(&broker->deadline);
    loop_drop(&broker->housekeeping);
    sd_event_unref(broker->loop);
}

int broker_run(struct config *config, int argc, char *const *argv) {
    _cleanup_(broker_done) struct broker broker = {.config = config, .argc = argc, .argv = argv};

    broker_init(&broker);
    int r = start(&broker);
    if (r < 0)
        return r;

    log_never_wait();
    log_info("version %s, listening on %s", BERTH_VERSION, broker.listener.path);
    (void)sd_notify(false, "READY=1");
    while (r >= 0 && !broker.stopping)
        r = iterate(&broker, USEC_INFINITY);
    (void)sd_notify(false, "STOPPING=1");
    return r;
}
