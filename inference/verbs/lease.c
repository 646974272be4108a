/* berth-worker lease: loads what the broker assigns, and serves it.
 *
 * SIGTERM keeps its default action. Nothing here needs saving, the kernel frees GPU memory sooner
 * than the runtime would, and the runtime's exit handlers have been known to hang. */

#include <signal.h>

#include "common/api/models.h"
#include "common/http/httpd.h"
#include "common/text.h"
#include "inference/device/describe.h"
#include "inference/gguf/gaps.h"
#include "inference/selftest/selftest.h"
#include "inference/server/channel.h"
#include "inference/server/server.h"
#include "inference/verbs/verbs.h"

struct worker {
    struct channel channel;
    struct assignment assignment;
    struct device *device;
    struct service service;
    struct cache_file *cache_file;
    struct api_server *server;
    bool model_is_bad;
};

static void worker_done(struct worker *worker) {
    struct service *service = &worker->service;

    scheduler_free(service->scheduler);
    cache_file_free(worker->cache_file);
    engine_free(service->engine);
    device_free(worker->device);
    chat_free(service->chat);
    tokenizer_free(service->tokenizer);
    model_free(service->model);
    gguf_free(service->gguf);
    free(service->model_id);
    model_files_done(&worker->assignment.files);
    channel_done(&worker->channel);
}

static int apply_environment(const struct assignment *assignment, struct error *error) {
    const cJSON *variable;

    cJSON_ArrayForEach(variable, assignment->environment)
        if ((cJSON_IsString(variable) ? setenv(variable->string, variable->valuestring, true)
                                      : unsetenv(variable->string)) < 0)
            return error_set(error, errno, "cannot set %s: %m", variable->string);
    return device_prepare_environment(error);
}

static int open_model(struct worker *worker, struct error *error) {
    struct assignment *assignment = &worker->assignment;
    struct service *service = &worker->service;

    service->model_id = api_model_id(assignment->model);
    if (!service->model_id)
        return error_oom(error);

    int r = gguf_open_fds(assignment->files.fds, assignment->files.n_fds, assignment->model,
                          &service->gguf, error)
                ?: model_new(service->gguf, &service->model, error);
    if (r == 0)
        r = verb_check_tokenizer(service->gguf, service->model, error);
    worker->model_is_bad = r < 0;
    return r;
}

static void on_managed(void *channel) {
    (void)channel_send_managed(channel);
}

static void exit_at_once(struct channel *channel, enum worker_failure code, const char *reason) {
    if (channel_send_failure(channel, code, reason) < 0)
        log_error("%s", reason);
    _exit(EXIT_FAILURE);
}

static void on_hang(const char *reason, void *channel) {
    exit_at_once(channel, WORKER_FAILURE_HANG, reason);
}

static int on_progress(uint64_t done_bytes, uint64_t total_bytes, void *channel) {
    return channel_send_progress(channel, done_bytes, total_bytes);
}

static int open_device(struct worker *worker, struct error *error) {
    struct device_options options = worker->assignment.device;

    options.on_managed = on_managed;
    options.on_hang = on_hang;
    options.userdata = &worker->channel;
    int r = device_open(&options, &worker->device, error);
    if (r < 0)
        return r;
    if (r == 0 && error->message[0])
        (void)channel_send_notice(&worker->channel, error->message);

    _cleanup_free_ char *summary = device_summary(worker->device);
    log_info("%s: %s", worker->assignment.lease, summary ?: "out of memory");
    worker->service.device = worker->device;
    return 0;
}

struct text_loader {
    struct service *service;
    int result;
    struct error error;
};

static void *load_text_side(void *userdata) {
    struct text_loader *loader = userdata;
    struct service *service = loader->service;

    loader->result =
        tokenizer_new(service->gguf, &service->tokenizer, &loader->error)
            ?: chat_new(service->gguf, service->tokenizer, &service->chat, &loader->error)
            ?: gguf_check_gaps(service->gguf, &loader->error);
    /* The server loads it again, and reports any failure. */
    (void)httpd_load(&(struct httpd){0}, NULL);
    return NULL;
}

/* A GPU runtime takes a quarter of a second to start, so another thread loads the tokenizer and the
 * chat template meanwhile, and looks for gaps in the file. */
static int open_device_and_tokenizer(struct worker *worker, struct error *error) {
    struct text_loader loader = {.service = &worker->service};
    pthread_t thread;

    int r = pthread_create(&thread, NULL, load_text_side, &loader);
    if (r != 0)
        return error_set(error, r, "cannot start a thread: %m");
    r = open_device(worker, error);
    pthread_join(thread, NULL);

    worker->model_is_bad = loader.result < 0;
    if (loader.result == 0)
        return r;
    *error = loader.error;
    return loader.result;
}

/* A GPU that faults on a model usually does so on the first token. If that happens before the
 * worker sends `ready`, the broker can try again without any client seeing the fault. */
static int try_one_token(const struct service *service, struct error *error) {
    int32_t token = MAX(tokenizer_info(service->tokenizer)->bos, 0);
    _cleanup_(sequence_freep) struct sequence *sequence = NULL;

    int r = sequence_new(service->engine, &sequence, error)
                ?: engine_step(service->engine, &(struct span){sequence, &token, 1, 1}, 1, error);
    return r < 0 ? r : engine_top(service->engine, 0, &(struct scored_token){0}, 1, error);
}

/* The worker can do without the file, so a failure is only a notice. */
static void open_cache_file(struct worker *worker) {
    const struct assignment *assignment = &worker->assignment;
    struct error error;

    if (cache_file_open(assignment->cache_fd, assignment->cache_file_bytes, worker->service.engine,
                        &assignment->files, &worker->cache_file, &error) < 0)
        (void)channel_send_notice(&worker->channel, error.message);
    else
        scheduler_use_file(worker->service.scheduler, worker->cache_file);
}

static int load_model(struct worker *worker, struct error *error) {
    struct service *service = &worker->service;

    int r = open_model(worker, error) ?: open_device_and_tokenizer(worker, error);
    if (r < 0)
        return r;

    const struct engine_options options = {
        .speculation = worker->assignment.speculation,
        .device = worker->device,
        .context_length = (uint32_t)worker->assignment.context_length,
        .n_parallel = (uint32_t)worker->assignment.n_parallel,
        .kv_cache = worker->assignment.kv_cache,
        .backend = {.on_progress = on_progress, .userdata = &worker->channel},
    };
    r = engine_new(service->model, &options, &service->engine, error);
    if (r == 0 && worker->device)
        r = try_one_token(service, error);
    if (r >= 0)
        r = scheduler_new(service->engine, &service->scheduler, error);
    if (r < 0)
        return r;

    if (worker->assignment.cache_file_bytes > 0)
        open_cache_file(worker);

    const struct model_info *info = model_info(service->model);
    if (info->caveat)
        (void)channel_send_notice(&worker->channel, info->caveat);

    struct error problem = chat_info(service->chat)->problem;
    if (problem.message[0] && !info->is_encoder) {
        (void)model_error_add_way_out(service->gguf, -EOPNOTSUPP, &problem);
        (void)channel_send_notice(&worker->channel, problem.message);
    }
    return 0;
}

static int prove_card(struct worker *worker, struct error *error) {
    int r = open_device(worker, error);

    if (r < 0 || !worker->device)
        return r;
    return selftest_run(worker->device, &(struct selftest_options){.quick = true}, error);
}

static int serve(struct worker *worker, struct error *error) {
    struct http_listener listener;
    char text[128];

    (void)snprintf(text, sizeof(text), "127.0.0.1:%d", worker->assignment.port);
    int r = http_listen(text, &listener, error)
                ?: server_start(&worker->service, &listener, worker->assignment.key,
                                &worker->server, error);
    if (r < 0)
        return r;

    (void)snprintf(text, sizeof(text), "http://%s/v1", listener.authority);
    r = channel_send_ready(
        &worker->channel, text,
        device_kind_to_string(worker->device ? device_info(worker->device)->kind : DEVICE_CPU));
    if (r < 0)
        return error_set(error, r, "the broker left before the worker was ready");
    return server_run(&worker->service, worker->server, error);
}

static enum worker_failure failure_code(const struct worker *worker) {
    if (worker->device && device_has_faulted(worker->device))
        return WORKER_FAILURE_FAULT;
    return worker->model_is_bad ? WORKER_FAILURE_MODEL : WORKER_FAILURE_OTHER;
}

int verb_lease(int argc, char **argv) {
    const struct command_line command = {
        .name = "berth-worker lease",
        .description = "Serve one lease. berthd runs this, with a socket as standard input.",
        .groups = (const struct option_group[]){{0}},
    };
    struct error error;

    int r = verb_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);
    (void)signal(SIGPIPE, SIG_IGN);
    channel_report_crashes();

    _cleanup_(worker_done) struct worker worker = {.channel = CHANNEL_INIT(STDIN_FILENO)};
    r = channel_receive_assignment(&worker.channel, &worker.assignment, &error)
            ?: apply_environment(&worker.assignment, &error);
    if (r == 0)
        r = worker.assignment.model ? load_model(&worker, &error) : prove_card(&worker, &error);
    /* Open requests get no reply, so that a gateway sends them to the next worker. */
    if (r == 0 && serve(&worker, &error) == -ESTALE)
        exit_at_once(&worker.channel, WORKER_FAILURE_CHANGED, error.message);

    api_server_free(worker.server);
    if (channel_send_failure(&worker.channel, failure_code(&worker), error.message) < 0)
        log_error("%s", error.message);
    return EXIT_FAILURE;
}
