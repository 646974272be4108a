#include "cli/spool/entry.h"

#include <inttypes.h>

#include "cli/spool/spool.h"
#include "common/fileio.h"
#include "common/json.h"
#include "common/text.h"

#define FILE_NAME "entry"
#define HEADER_BYTES 2048
#define FILE_MAX_BYTES (16 * MIB) /* more than exec() takes */

/* Each lock is one byte of the file. These follow those of enum entry_lock. Nobody waits on the
 * first, so a failure to take it always means another runner. */
enum {
    LOCK_CLAIM = ENTRY_LOCK_UNQUEUED + 1,
    LOCK_CONTENT, /* held for a read or a change, so that no reader sees half of one */
};

/* Fields are stored in this order, and the environment comes last so that it can be cut off. */
enum tag {
    TAG_NAME = 'n',
    TAG_FOLDER = 'f',
    TAG_SOCKET = 's',
    TAG_UMASK = 'm',
    TAG_OPTION = 'o',
    TAG_JOB = 'j',
    TAG_AFTER = 'a',
    TAG_VARIABLE = 'v',
};

static const char *const state_names[] = {
    [ENTRY_BLOCKED] = "blocked",
    [ENTRY_QUEUED] = "queued",
    [ENTRY_RUNNING] = "running",
    [ENTRY_UNQUEUED] = "unqueued",
    [ENTRY_SUCCEEDED] = "succeeded",
    [ENTRY_FAILED] = "failed",
    [ENTRY_STOPPED] = "stopped",
    [ENTRY_CANCELLED] = "cancelled",
    [ENTRY_DEPENDENCY_FAILED] = "dependency_failed",
    [ENTRY_INTERRUPTED] = "interrupted",
};

const char *entry_state_to_string(enum entry_state state) {
    return state_names[state];
}

void entry_done(struct entry *entry) {
    (void)safe_close(entry->fd);
    (void)safe_close(entry->folder_fd);
    buffer_done(&entry->text);
    free((void *)entry->words);
    *entry = ENTRY_INIT;
}

static int set_lock(const struct entry *entry, int command, short type, int byte) {
    struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};

    return TEMP_FAILURE_RETRY(fcntl(entry->fd, command, &lock)) < 0 ? negative_errno() : 0;
}

static void unlock(const struct entry *entry, int byte) {
    (void)set_lock(entry, F_OFD_SETLK, F_UNLCK, byte);
}

static int append_header(struct buffer *out, const struct entry_progress *progress) {
    _cleanup_json_ cJSON *json = cJSON_CreateObject();

    json_set_int(json, "format", ENTRY_FORMAT);
    json_set_string(json, "state", state_names[progress->state]);
    json_set_int(json, "pid", progress->supervisor.pid);
    json_set_u64(json, "pid_start", progress->supervisor.start_ticks);
    json_set_string(json, "lease", progress->lease);
    json_set_string(json, "reason", progress->reason);
    json_set_int(json, "exit_status", progress->exit_status);
    json_set_u64(json, "submitted_usec", progress->submitted_usec);
    json_set_u64(json, "started_usec", progress->started_usec);
    json_set_u64(json, "ended_usec", progress->ended_usec);
    json_set_u64(json, "lost_log_bytes", progress->lost_log_bytes);

    _cleanup_free_ char *text = json_format(json);
    buffer_printf(out, "%-*s\n", HEADER_BYTES - 1, text ?: "");
    if (!text || out->failed)
        return -ENOMEM;
    return out->size == HEADER_BYTES ? 0 : -EOVERFLOW;
}

static int read_header(const struct entry *entry, struct entry_progress *ret) {
    _cleanup_json_ cJSON *json = NULL;
    char text[HEADER_BYTES + 1] = "";

    if (pread(entry->fd, text, HEADER_BYTES, 0) < 0)
        return negative_errno();
    const char *line = text_strip(text);
    if (json_parse_object(line, strlen(line), &json) < 0)
        return -EBADMSG;
    if (json_get_u64(json, "format", 0) > ENTRY_FORMAT)
        return -EPROTONOSUPPORT;
    int state = TEXT_LOOKUP(state_names, json_get_string(json, "state", ""));
    if (state < 0)
        return -EBADMSG;

    *ret = (struct entry_progress){
        .state = state,
        .supervisor = {(pid_t)json_get_u64(json, "pid", 0), json_get_u64(json, "pid_start", 0)},
        .exit_status = (int)MAX(MIN(json_get_double(json, "exit_status", -1), UINT8_MAX), -1),
        .submitted_usec = json_get_u64(json, "submitted_usec", 0),
        .started_usec = json_get_u64(json, "started_usec", 0),
        .ended_usec = json_get_u64(json, "ended_usec", 0),
        .lost_log_bytes = json_get_u64(json, "lost_log_bytes", 0),
    };
    TEXT_COPY(ret->lease, json_get_string(json, "lease", ""));
    TEXT_COPY(ret->reason, json_get_string(json, "reason", ""));
    return 0;
}

static void append_field(struct buffer *out, enum tag tag, const char *value) {
    buffer_putc(out, (char)tag);
    buffer_append(out, value, strlen(value) + 1);
}

static void append_fields(struct buffer *out, enum tag tag, char *const *values) {
    for (; *values; values++)
        append_field(out, tag, *values);
}

static int write_entry(int spool_fd, uint64_t id, const struct buffer *text) {
    _cleanup_close_ int folder_fd = spool_open_folder(spool_fd, id);

    return folder_fd < 0 ? folder_fd
                         : replace_file_synced(folder_fd, FILE_NAME, text->data, text->size, 0600);
}

int entry_create(int spool_fd, const struct submission *submission, uint64_t *ret_id) {
    const struct entry_progress progress = {.exit_status = -1,
                                            .submitted_usec = now_usec(CLOCK_REALTIME)};
    _cleanup_buffer_ struct buffer text = {0};
    char mask[16];

    (void)snprintf(mask, sizeof(mask), "%o", submission->umask);
    int r = append_header(&text, &progress);
    append_field(&text, TAG_NAME, submission->name);
    append_field(&text, TAG_FOLDER, submission->folder);
    append_field(&text, TAG_SOCKET, submission->socket_path);
    append_field(&text, TAG_UMASK, mask);
    append_fields(&text, TAG_OPTION, submission->options);
    append_fields(&text, TAG_JOB, submission->job);
    append_fields(&text, TAG_AFTER, submission->after);
    append_fields(&text, TAG_VARIABLE, submission->environment);

    r = r ?: buffer_status(&text) ?: spool_add(spool_fd, ret_id);
    if (r < 0)
        return r;
    r = write_entry(spool_fd, *ret_id, &text);
    if (r < 0)
        spool_remove(spool_fd, *ret_id);
    return r;
}

/* Returns the field at *offset and moves past it, or NULL if that has another tag. */
static char *take_field(const struct buffer *text, size_t *offset, enum tag tag) {
    if (*offset >= text->size || text->data[*offset] != (char)tag)
        return NULL;

    char *value = text->data + *offset + 1;
    *offset += strlen(value) + 2;
    return value;
}

/* Fills an array at *next, and moves that past the array's NULL. */
static char **take_fields(const struct buffer *text, size_t *offset, enum tag tag, char ***next) {
    char **start = *next;

    while ((*(*next)++ = take_field(text, offset, tag)))
        continue;
    return start;
}

static int read_submission(struct entry *entry) {
    struct submission *submission = &entry->submission;
    const struct buffer *text = &entry->text;
    size_t offset = HEADER_BYTES, n_words = 4; /* the arrays' NULLs */

    int r = set_lock(entry, F_OFD_SETLKW, F_RDLCK, LOCK_CONTENT)
                ?: read_all(entry->fd, FILE_MAX_BYTES, &entry->text);
    unlock(entry, LOCK_CONTENT);
    if (r < 0)
        return r;
    if (text->size <= offset || text->data[text->size - 1] != '\0')
        return -EBADMSG;
    for (size_t i = offset; i < text->size; i++)
        n_words += text->data[i] == '\0';
    char **next = entry->words = (char **)calloc(n_words, sizeof(*entry->words));
    if (!next)
        return -ENOMEM;

    submission->name = take_field(text, &offset, TAG_NAME);
    submission->folder = take_field(text, &offset, TAG_FOLDER);
    submission->socket_path = take_field(text, &offset, TAG_SOCKET);
    submission->umask = (mode_t)strtoul(take_field(text, &offset, TAG_UMASK) ?: "77", NULL, 8);
    submission->options = take_fields(text, &offset, TAG_OPTION, &next);
    submission->job = take_fields(text, &offset, TAG_JOB, &next);
    submission->after = take_fields(text, &offset, TAG_AFTER, &next);
    entry->environment_offset = (off_t)offset;
    submission->environment = take_fields(text, &offset, TAG_VARIABLE, &next);

    bool whole = offset == text->size && submission->name && submission->folder &&
                 submission->socket_path && *submission->options && *submission->job;
    return whole ? 0 : -EBADMSG;
}

static int open_files(struct entry *entry, int spool_fd) {
    entry->folder_fd = spool_fd < 0 ? -ENOENT : spool_open_folder(spool_fd, entry->id);
    if (entry->folder_fd < 0)
        return entry->folder_fd;
    entry->fd = openat(entry->folder_fd, FILE_NAME, O_RDWR | O_CLOEXEC);
    return entry->fd < 0 ? negative_errno() : 0;
}

int entry_open(struct entry *entry, int spool_fd, uint64_t id, struct error *error) {
    entry->id = id;
    int r = open_files(entry, spool_fd) ?: entry_refresh(entry) ?: read_submission(entry);

    if (r == -ENOENT)
        return error_set(error, r, "you have no submitted job %" PRIu64 "; see berthctl jobs", id);
    if (r == -EPROTONOSUPPORT)
        return error_set(error, r, "a newer Berth stored job %" PRIu64 "; upgrade berthctl", id);
    if (r == -EBADMSG)
        return error_set(error, r, "the entry of job %" PRIu64 " is damaged", id);
    return r < 0 ? error_set(error, r, "cannot read job %" PRIu64 ": %m", id) : 0;
}

int entry_open_named(struct entry *entry, int spool_fd, const char *id, struct error *error) {
    uint64_t number;

    if (parse_u64(id, &number) < 0)
        return error_set(error, ENOENT,
                         "\"%s\" is not the number of a submitted job; see berthctl jobs", id);
    return entry_open(entry, spool_fd, number, error);
}

/* The runner is looked for first. It writes its result before it goes, so the other order could
 * find a job that is running and has no runner. */
int entry_refresh(struct entry *entry) {
    struct flock runner = {.l_type = F_RDLCK, .l_start = ENTRY_LOCK_RUNNER, .l_len = 1};

    if (fcntl(entry->fd, F_OFD_GETLK, &runner) < 0)
        return negative_errno();
    entry->has_runner = runner.l_type != F_UNLCK;

    int r = set_lock(entry, F_OFD_SETLKW, F_RDLCK, LOCK_CONTENT)
                ?: read_header(entry, &entry->progress);
    unlock(entry, LOCK_CONTENT);
    return r;
}

enum entry_state entry_state(const struct entry *entry) {
    enum entry_state state = entry->progress.state;

    if (entry->has_runner || entry_state_is_final(state))
        return state;
    return state == ENTRY_RUNNING ? ENTRY_INTERRUPTED : ENTRY_UNQUEUED;
}

static int replace_header(const struct entry *entry, const struct entry_progress *progress,
                          enum entry_state latest) {
    _cleanup_buffer_ struct buffer header = {0};
    struct entry_progress stored = {0};

    int r = read_header(entry, &stored) ?: append_header(&header, progress);
    if (r < 0)
        return r;
    if (stored.state > latest)
        return -ESTALE;

    ssize_t n = pwrite(entry->fd, header.data, header.size, 0);
    if (n < 0)
        return negative_errno();
    return (size_t)n == header.size ? 0 : -ENOSPC;
}

static void erase_environment(const struct entry *entry) {
    if (set_lock(entry, F_OFD_SETLKW, F_WRLCK, LOCK_CONTENT) < 0 ||
        ftruncate(entry->fd, entry->environment_offset) < 0)
        (void)log_warning_errno(errno, "cannot erase the job's stored environment: %m");
    unlock(entry, LOCK_CONTENT);
}

int entry_update(struct entry *entry, const struct entry_progress *progress,
                 enum entry_state latest) {
    int r = set_lock(entry, F_OFD_SETLKW, F_WRLCK, LOCK_CONTENT)
                ?: replace_header(entry, progress, latest);
    unlock(entry, LOCK_CONTENT);
    if (r < 0)
        return r;

    entry->progress = *progress;
    /* After a power cut, only these states make a difference: such a job must not run again. */
    if (progress->state >= ENTRY_RUNNING && fdatasync(entry->fd) < 0)
        return negative_errno();
    if (entry_state_is_final(progress->state))
        erase_environment(entry);
    return 0;
}

int entry_finish(struct entry *entry, enum entry_state state, const char *reason,
                 enum entry_state latest) {
    struct entry_progress progress = entry->progress;

    progress.state = state;
    progress.ended_usec = now_usec(CLOCK_REALTIME);
    (void)text_printable(progress.reason, sizeof(progress.reason), reason ?: "");
    return entry_update(entry, &progress, latest);
}

int entry_claim(struct entry *entry) {
    int r = set_lock(entry, F_OFD_SETLK, F_WRLCK, LOCK_CLAIM);
    if (r == -EAGAIN || r == -EACCES)
        return -EBUSY;
    return r ?: set_lock(entry, F_OFD_SETLKW, F_WRLCK, ENTRY_LOCK_UNQUEUED)
             ?: set_lock(entry, F_OFD_SETLKW, F_WRLCK, ENTRY_LOCK_RUNNER) ?: entry_refresh(entry);
}

void entry_unlock(const struct entry *entry, enum entry_lock lock) {
    unlock(entry, lock);
}

int entry_await(struct entry *entry, enum entry_lock lock) {
    int r = set_lock(entry, F_OFD_SETLKW, F_RDLCK, lock);
    unlock(entry, lock);
    return r ?: entry_refresh(entry);
}
