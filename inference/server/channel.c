#include "inference/server/channel.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>

#include "common/process.h"
#include "common/text.h"

#define PROGRESS_INTERVAL_USEC (50 * USEC_PER_MSEC)

/* Takes the message. */
static int send_message(struct channel *channel, cJSON *message) {
    pthread_mutex_lock(&channel->lock);
    int r = wire_send(&channel->wire, message);
    pthread_mutex_unlock(&channel->lock);
    cJSON_Delete(message);
    return r;
}

static cJSON *message_with_pid(enum message_op op) {
    cJSON *message = message_new(op);

    json_set_int(message, "pid", getpid());
    return message;
}

#define MEMBER(name) offsetof(struct assignment, name)

/* The cache's file comes after the model's, and must be open for reading and writing. */
static void take_cache_file(struct assignment *assignment) {
    struct model_files *files = &assignment->files;

    if (assignment->cache_file_bytes > 0 && files->n_fds >= 2 &&
        (fcntl(files->fds[files->n_fds - 1], F_GETFL) & O_ACCMODE) == O_RDWR)
        assignment->cache_fd = files->fds[--files->n_fds];
    else
        assignment->cache_file_bytes = 0;
}

static int read_assignment(const cJSON *start, struct assignment *assignment, struct error *error) {
    static const struct json_field fields[] = {
        {"lease", JSON_FIELD_STRING, MEMBER(lease), true},
        {"key", JSON_FIELD_STRING, MEMBER(key), true},
        {"env", JSON_FIELD_OBJECT, MEMBER(environment), false},
        {"port", JSON_FIELD_INT, MEMBER(port), false},
        {"model", JSON_FIELD_STRING, MEMBER(model), false},
        {"context", JSON_FIELD_INT, MEMBER(context_length), false},
        {"parallel", JSON_FIELD_INT, MEMBER(n_parallel), false},
        {"cache_file", JSON_FIELD_U64, MEMBER(cache_file_bytes), false},
        {"addr", JSON_FIELD_STRING, MEMBER(device.address), false},
        {"vendor", JSON_FIELD_STRING, MEMBER(device.vendor), false},
        {"hip_library", JSON_FIELD_STRING, MEMBER(device.hip_library), false},
        {0},
    };

    int r = json_read_fields(start, fields, assignment, error);
    if (r < 0)
        return r;

    take_cache_file(assignment);

    int kind = device_kind_from_string(json_get_string(start, "device", "auto"));
    int alloc = alloc_mode_from_string(json_get_string(start, "alloc", "auto"));
    if (kind < 0 || alloc < 0)
        return error_set(error, EINVAL, "its %s is not known", kind < 0 ? "device" : "alloc");
    if (isempty(assignment->key) || assignment->context_length < 0 ||
        !assignment->model != (assignment->files.n_fds == 0))
        return error_set(error, EINVAL, "its key, its context or its model's files are wrong");

    const char *kv_cache = json_get_string(start, "kv_cache", kv_cache_names[KV_CACHE_F16]);
    for (; !streq(kv_cache_names[assignment->kv_cache], kv_cache); assignment->kv_cache++)
        if (!kv_cache_names[assignment->kv_cache + 1])
            return error_set(error, EINVAL, "its kv_cache is not known");

    assignment->device.kind = (enum device_kind)kind;
    assignment->device.alloc = (enum alloc_mode)alloc;

    const char *speculation = json_get_string(start, "speculate", "auto");
    for (; !streq(speculation_names[assignment->speculation], speculation);
         assignment->speculation++)
        if (!speculation_names[assignment->speculation + 1])
            return error_set(error, EINVAL, "its speculate is not known");
    return 0;
}

int channel_receive_assignment(struct channel *channel, struct assignment *assignment,
                               struct error *error) {
    int r = send_message(channel, message_with_pid(MESSAGE_HELLO))
                ?: wire_receive(&channel->wire, USEC_INFINITY, &channel->start);
    if (r < 0)
        return error_set(error, r, "no broker on standard input (%m); only berthd runs this verb");

    assignment->files.n_fds = wire_take_fds(&channel->wire, assignment->files.fds);
    r = read_assignment(channel->start, assignment, error);
    return r < 0 ? error_set(error, r, "bad start message: %s", error->message) : 0;
}

int channel_send_progress(struct channel *channel, uint64_t done_bytes, uint64_t total_bytes) {
    usec_t now = now_usec(CLOCK_MONOTONIC);

    if (now < channel->next_progress_usec && done_bytes < total_bytes)
        return 0;
    channel->next_progress_usec = now + PROGRESS_INTERVAL_USEC;

    cJSON *message = message_new(MESSAGE_PROGRESS);
    json_set_u64(message, "done", done_bytes);
    json_set_u64(message, "total", total_bytes);
    return send_message(channel, message);
}

int channel_send_notice(struct channel *channel, const char *text) {
    cJSON *message = message_new(MESSAGE_NOTICE);

    json_set_string(message, "text", text);
    return send_message(channel, message);
}

int channel_send_managed(struct channel *channel) {
    return send_message(channel, message_new(MESSAGE_MANAGED));
}

int channel_send_ready(struct channel *channel, const char *url, const char *device) {
    cJSON *message = message_with_pid(MESSAGE_READY);

    json_set_string(message, "url", url);
    json_set_string(message, "device", device);
    return send_message(channel, message);
}

int channel_send_failure(struct channel *channel, enum worker_failure failure, const char *reason) {
    cJSON *message = message_new(MESSAGE_FAILED);

    json_set_string(message, "code", worker_failure_to_string(failure));
    json_set_string(message, "reason", reason);
    return send_message(channel, message);
}

/* A signal handler, so it takes no lock and calls nothing that allocates. */
static void report_crash(int signal_number) {
    char line[] = "{\"op\":\"crashed\",\"signal\":  }\n";
    char *digit = strchr(line, '}');

    for (int rest = signal_number; rest > 0; rest /= 10)
        *--digit = (char)('0' + rest % 10);
    (void)send(STDIN_FILENO, line, strlen(line), MSG_DONTWAIT | MSG_NOSIGNAL);
    (void)raise(signal_number);
}

void channel_report_crashes(void) {
    static const int signals[] = {CRASH_SIGNALS};
    const struct sigaction action = {.sa_handler = report_crash, .sa_flags = (int)SA_RESETHAND};

    for (size_t i = 0; i < ELEMENTSOF(signals); i++)
        (void)sigaction(signals[i], &action, NULL);
}

void channel_done(struct channel *channel) {
    wire_done(&channel->wire);
    cJSON_Delete(channel->start);
}
