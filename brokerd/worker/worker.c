#include "brokerd/worker/worker.h"

#include <signal.h>
#include <sys/wait.h>

#include "brokerd/loop.h"
#include "brokerd/procfs.h"
#include "common/text.h"
#include "probe/report.h"

/* How long a worker has to exit after SIGTERM, and again after SIGKILL. */
#define EXIT_TIMEOUT_USEC (5 * USEC_PER_SEC)
#define CHANNEL_LINE_MAX (64 * KIB)

static void read_channel(struct worker *worker);
static int on_timer(sd_event_source *source, uint64_t usec, void *userdata);

struct worker *worker_new(const struct worker_setup *setup, struct lease *lease,
                          worker_listener *tell_client, void *userdata) {
    struct worker *worker = malloc(sizeof(*worker));
    if (!worker)
        return NULL;

    *worker = (struct worker){setup, lease, tell_client, userdata, .channel = WIRE_INIT(-EBADF)};
    if (key_generate(worker->key) < 0)
        free(TAKE_PTR(worker));
    return worker;
}

static void close_channel(struct worker *worker) {
    loop_drop(&worker->channel_source);
    wire_done(&worker->channel);
}

void worker_free(struct worker *worker) {
    if (!worker)
        return;

    close_channel(worker);
    loop_drop(&worker->exit_source);
    loop_drop(&worker->timer);
    model_files_done(&worker->files);
    free(worker->model);
    free(worker->device_used);
    free(worker);
}

void worker_describe(const struct worker *worker, cJSON *object) {
    json_set_string(object, "url", isempty(worker->url) ? NULL : worker->url);
    json_set_string(object, "key", worker->key);
    json_set_int(object, "pid", worker->id.pid);
    json_set_string(object, "device", worker->device_used);
}

static void set_phase(struct worker *worker, enum worker_phase phase, usec_t timeout_usec) {
    if (loop_set_timer(worker->setup->loop, &worker->timer,
                       saturating_add(worker->setup->core->now_usec, timeout_usec), on_timer,
                       worker) < 0)
        log_oom();
    if (worker->phase != phase) {
        worker->phase = phase;
        core_touch(worker->setup->core, worker->lease);
    }
}

/* Records only the first failure. Later ones are its consequences. */
static void note_failure(struct worker *worker, enum refusal refusal, bool fault,
                         const char *reason) {
    struct core_card *card = worker->lease->card;

    if (worker->failed)
        return;
    worker->failed = true;

    worker->faulted = fault;
    worker->refusal = refusal;
    TEXT_COPY(worker->failure.message, reason);
    CORE_REPORT(worker->setup->core, "worker.failed", worker->lease, .pid = worker->id.pid,
                .detail = reason);

    if (fault && worker->managed && !card->avoid_managed)
        card->avoid_managed = card->unsaved = true;
}

static void give_up(struct worker *worker) {
    set_phase(worker, WORKER_GONE, USEC_INFINITY);
    if (!lease_is_running(worker->lease))
        return;

    if (worker->lease->grant_sent) {
        cJSON *message = message_new(MESSAGE_WORKER_FAILED);
        json_set_string(message, "reason", worker->failure.message);
        worker->tell_client(worker->userdata, message, true);
    }
    core_worker_failed(worker->setup->core, worker->lease, "its worker failed");
}

static void retry(struct worker *worker) {
    CORE_REPORT(worker->setup->core, "worker.retried", worker->lease,
                .detail = "with alloc device");
    cJSON *notice = message_new(MESSAGE_NOTICE);
    _cleanup_free_ char *text =
        text_format("%s; trying once more with --alloc device, which %s will now default to",
                    worker->failure.message, worker->lease->card->info.id);
    json_set_string(notice, "text", text);
    worker->tell_client(worker->userdata, notice, true);
    TEXT_COPY(worker->alloc, "device");
    worker->retried = true;
    worker->failed = worker->faulted = worker->managed = false;
    set_phase(worker, WORKER_PENDING, USEC_INFINITY);
}

/* Only a crash is blamed on managed memory. Any other signal came from outside the worker. */
static bool is_crash_signal(int signal_number) {
    static const int signals[] = {CRASH_SIGNALS};

    for (size_t i = 0; i < ELEMENTSOF(signals); i++)
        if (signals[i] == signal_number)
            return true;
    return false;
}

/* The broker has the exit status of its own children only. A worker that the service manager
 * started counts as crashed only if it sent `crashed` as it died. */
static void judge_exit(struct worker *worker) {
    int signal_number = worker->crash_signal;
    struct error error;

    bool reaped = worker->reaped ||
                  (worker->id.pid && waitpid(worker->id.pid, &worker->wait_status, WNOHANG) > 0);
    worker->reaped = false;
    worker->crash_signal = 0;
    if (reaped && !signal_number && WIFSIGNALED(worker->wait_status))
        signal_number = WTERMSIG(worker->wait_status);

    if (signal_number)
        error_format(&error, 0, "the worker died of signal %d (%s)", signal_number,
                     strsignal(signal_number));
    else if (reaped)
        error_format(&error, 0, "the worker exited with status %d",
                     WEXITSTATUS(worker->wait_status));
    else
        error_format(&error, 0, "the worker was killed, or exited unexpectedly");

    bool crashed = is_crash_signal(signal_number);
    if (crashed || worker->phase < WORKER_STOPPING)
        note_failure(worker, REFUSAL_WORKER, crashed, error.message);
}

static void handle_exit(struct worker *worker) {
    struct member *member = lease_find_member(worker->lease, worker->id);
    bool abandoned = worker->phase == WORKER_GONE;

    judge_exit(worker);
    close_channel(worker);
    loop_drop(&worker->exit_source);
    worker->id = (struct process_id){0};
    if (member)
        core_member_exited(worker->setup->core, worker->lease, member);

    if (abandoned)
        return;

    bool wanted = lease_is_running(worker->lease);
    if (wanted && !worker->failed) /* it was a leftover from before a restart */
        set_phase(worker, WORKER_PENDING, USEC_INFINITY);
    else if (wanted && worker->faulted && worker->managed && !worker->retried && worker->has_files)
        retry(worker);
    else
        give_up(worker);
}

static int on_process_exit(_unused_ sd_event_source *source, _unused_ int fd,
                           _unused_ uint32_t events, void *userdata) {
    read_channel(userdata); /* it may have said why it exited */
    handle_exit(userdata);
    return 0;
}

static void stop(struct worker *worker, int signal_number) {
    usec_t patience_usec = worker->setup->config->worker_timeout_usec;

    if (signal_number == SIGKILL)
        set_phase(worker, WORKER_KILLED, EXIT_TIMEOUT_USEC);
    else
        set_phase(worker, WORKER_STOPPING, MIN(patience_usec, EXIT_TIMEOUT_USEC));
    if (worker->id.pid)
        (void)process_signal(worker->id, signal_number);
    else /* its PID is not known yet, but it exits when the channel closes */
        handle_exit(worker);
}

static int on_timer(_unused_ sd_event_source *source, _unused_ uint64_t usec, void *userdata) {
    struct worker *worker = userdata;
    struct error error;

    if (worker->phase == WORKER_KILLED) {
        give_up(worker);
        return 0;
    }

    if (worker->phase == WORKER_LOADING)
        error_format(&error, 0, "the worker hung: it was silent for %s while loading",
                     FORMAT_DURATION(worker->setup->config->worker_timeout_usec));
    else
        error_format(&error, 0, "the worker hung at exit, and was killed");
    note_failure(worker, REFUSAL_WORKER, true, error.message);
    stop(worker, SIGKILL);
    return 0;
}

/* Makes worker->id a member, and watches it. -ESRCH if it has exited already. */
static int track(struct worker *worker) {
    struct member *member =
        core_add_member(worker->setup->core, worker->lease, worker->id, "berth-worker");
    if (!member)
        return -ENOMEM;

    member->worker = true;
    (void)procfs_set_oom_score(worker->id, (int)worker->setup->config->oom_score_adj);
    return loop_watch_exit(worker->setup->loop, &worker->exit_source, worker->id, on_process_exit,
                           worker);
}

static int track_pid(struct worker *worker, pid_t pid) {
    struct process_stat stat;

    int r = process_stat_read(pid, &stat);
    if (r < 0)
        return r;
    worker->id = stat.id;
    return track(worker);
}

void worker_adopt(struct worker *worker) {
    if (!worker->id.pid)
        return;

    if (worker->phase != WORKER_READY)
        worker->phase = WORKER_STOPPING;
    if (track(worker) < 0)
        handle_exit(worker);
    else if (worker->phase != WORKER_READY)
        stop(worker, SIGKILL);
}

static void handle_ready(struct worker *worker, const cJSON *message) {
    TEXT_COPY(worker->url, json_get_string(message, "url", ""));
    free(worker->device_used);
    worker->device_used = strdup(json_get_string(message, "device", ""));
    set_phase(worker, WORKER_READY, USEC_INFINITY);
    worker->lease->card->reading_wanted = true;
    CORE_REPORT(worker->setup->core, "worker.ready", worker->lease, .pid = worker->id.pid,
                .detail = worker->device_used);
}

static void handle_failed(struct worker *worker, const cJSON *message) {
    int code = worker_failure_from_string(json_get_string(message, "code", ""));
    bool fault = code == WORKER_FAILURE_FAULT || code == WORKER_FAILURE_HANG;

    note_failure(worker, code == WORKER_FAILURE_MODEL ? REFUSAL_MODEL : REFUSAL_WORKER, fault,
                 json_get_string(message, "reason", "the worker failed"));
    if (worker->phase < WORKER_KILLED)
        stop(worker, SIGKILL);
}

/* `start` is sent in the next turn, once the worker's PID has been saved. A broker that was killed
 * before that would leave a worker on the card which the next one does not know. */
static void handle_hello(struct worker *worker, const cJSON *message) {
    if (!worker->id.pid && track_pid(worker, (pid_t)json_get_u64(message, "pid", 0)) < 0)
        log_debug("the worker of %s is already gone", worker->lease->id);
    (void)sd_event_source_set_io_events(worker->channel_source, EPOLLIN | EPOLLOUT);
}

static void handle_message(struct worker *worker, const cJSON *message) {
    enum message_op op = message_op(message);
    bool loading = worker->phase == WORKER_LOADING;

    if (loading)
        set_phase(worker, WORKER_LOADING, worker->setup->config->worker_timeout_usec);

    if (op == MESSAGE_HELLO && loading)
        handle_hello(worker, message);
    else if (op == MESSAGE_MANAGED)
        worker->managed = true;
    else if (op == MESSAGE_CRASHED)
        worker->crash_signal = (int)MIN(json_get_u64(message, "signal", 0), (uint64_t)NSIG);
    else if (op == MESSAGE_READY && loading)
        handle_ready(worker, message);
    else if (op == MESSAGE_FAILED)
        handle_failed(worker, message);
    else if (op == MESSAGE_NOTICE || (op == MESSAGE_PROGRESS && !worker->lease->grant_sent))
        worker->tell_client(worker->userdata, cJSON_Duplicate(message, true), false);
}

static void read_channel(struct worker *worker) {
    while (worker->channel.fd >= 0) {
        _cleanup_json_ cJSON *message = NULL;

        int r = wire_read(&worker->channel, &message);
        if (r == 0)
            return;
        if (r > 0)
            handle_message(worker, message);
        else
            close_channel(worker);
    }
}

static const char *choose_alloc(const struct worker *worker) {
    const char *alloc = isempty(worker->alloc) ? worker->setup->config->alloc : worker->alloc;

    return streq(alloc, "auto") && worker->lease->card->avoid_managed ? "device" : alloc;
}

static cJSON *start_message(const struct worker *worker) {
    const struct config *config = worker->setup->config;
    const struct lease *lease = worker->lease;
    const struct card *card = &lease->card->info;
    const char *port = strrchr(worker->url, ':');
    cJSON *message = message_new(MESSAGE_START);

    json_set_string(message, "lease", lease->id);
    json_set_string(message, "card", card->id);
    json_set_string(message, "addr", card->address);
    json_set_string(message, "vendor", vendor_to_string(card->vendor));
    spawn_add_runtime_settings(report_lease_environment(message, lease->id, card));
    json_set_string(message, "key", worker->key);
    if (port)
        json_set_int(message, "port", strtol(port + 1, NULL, 10));
    json_set_string(message, "model", worker->model);
    if (worker->context > 0)
        json_set_u64(message, "context", worker->context);
    if (worker->parallel > 0)
        json_set_u64(message, "parallel", worker->parallel);
    if (worker->cache_file_bytes > 0)
        json_set_u64(message, "cache_file", worker->cache_file_bytes);
    if (*worker->speculate)
        json_set_string(message, "speculate", worker->speculate);
    if (*worker->kv_cache)
        json_set_string(message, "kv_cache", worker->kv_cache);
    json_set_string(message, "alloc", choose_alloc(worker));
    json_set_string(message, "device", isempty(worker->device) ? config->device : worker->device);
    json_set_string(message, "hip_library", config->hip_library);
    return message;
}

static int on_channel(sd_event_source *source, _unused_ int fd, uint32_t events, void *userdata) {
    struct worker *worker = userdata;

    if (events & EPOLLOUT) {
        _cleanup_json_ cJSON *message = start_message(worker);

        /* A failed send means that the worker has exited, which judge_exit() reports better. */
        (void)wire_send_with_fds(&worker->channel, message, worker->files.fds, worker->files.n_fds);
        (void)sd_event_source_set_io_events(source, EPOLLIN);
    }
    read_channel(worker);
    /* With no process to watch, the end of the channel is the only sign of its exit. */
    if (worker->channel.fd < 0 && !worker->exit_source && worker->phase != WORKER_GONE &&
        worker->phase != WORKER_PENDING)
        handle_exit(worker);
    return 0;
}

static int launch(struct worker *worker, struct error *error) {
    const char *socket_path = worker->setup->config->worker_socket;
    pid_t pid = 0;

    int fd = socket_path ? spawn_activated(socket_path, error)
                         : spawn_child(worker->lease, &worker->setup->groups, &pid, error);
    if (fd < 0)
        return fd;

    worker->channel = WIRE_INIT(fd);
    worker->channel.line_max = CHANNEL_LINE_MAX;
    if (pid > 0)
        (void)track_pid(worker, pid);

    int r = sd_event_add_io(worker->setup->loop, &worker->channel_source, fd, EPOLLIN, on_channel,
                            worker);
    return r < 0 ? error_set(error, r, "cannot watch the worker: %m") : 0;
}

void worker_sync(struct worker *worker) {
    struct error error;

    if (worker->lease->drain == DRAIN_GUARD) {
        if (worker->phase != WORKER_LOADING && worker->phase != WORKER_READY)
            return;
        note_failure(worker, REFUSAL_WORKER, false, worker->lease->reason);
        stop(worker, SIGKILL);
    } else if (lease_is_running(worker->lease)) {
        if (worker->phase != WORKER_PENDING || !worker->has_files)
            return;

        set_phase(worker, WORKER_LOADING, worker->setup->config->worker_timeout_usec);
        if (launch(worker, &error) < 0) {
            note_failure(worker, REFUSAL_WORKER, false, error.message);
            stop(worker, SIGKILL);
        }
    } else if (worker->phase == WORKER_LOADING || worker->phase == WORKER_READY)
        stop(worker, worker->phase == WORKER_READY ? SIGTERM : SIGKILL);
}
