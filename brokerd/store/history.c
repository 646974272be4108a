#include "brokerd/store/history.h"

#include <sys/stat.h>

#include "common/fileio.h"
#include "common/text.h"
#include "common/version.h"

#define NEWER "history.jsonl"
#define OLDER "history.1.jsonl"

static int open_newer(int dir_fd, uint64_t *ret_size) {
    struct stat st;

    _cleanup_close_ int fd =
        openat(dir_fd, NEWER, O_RDWR | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0 || fstat(fd, &st) < 0)
        return negative_errno();
    *ret_size = (uint64_t)st.st_size;
    return TAKE_FD(fd);
}

/* A crash or a full disk can cut a line short. The next record must not be glued to it. */
static bool ends_inside_line(int fd, uint64_t size) {
    char last;

    return size > 0 && pread(fd, &last, 1, (off_t)size - 1) == 1 && last != '\n';
}

static int append(const char *state_dir, uint64_t max_bytes, const char *text) {
    _cleanup_buffer_ struct buffer line = {0};
    uint64_t size = 0;

    _cleanup_close_ int dir_fd = open(state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir_fd < 0)
        return negative_errno();

    _cleanup_close_ int fd = open_newer(dir_fd, &size);
    if (fd >= 0 && size > 0 && size + strlen(text) + 2 > max_bytes / HISTORY_FILES) {
        if (renameat(dir_fd, NEWER, dir_fd, OLDER) < 0)
            return negative_errno();
        (void)safe_close(fd);
        fd = open_newer(dir_fd, &size);
    }
    if (fd < 0)
        return fd;

    buffer_printf(&line, "%s%s\n", ends_inside_line(fd, size) ? "\n" : "", text);
    return line.failed ? -ENOMEM : write_all(fd, line.data, line.size);
}

struct append_job {
    struct background_job job;
    const char *state_dir;
    uint64_t max_bytes;
    struct buffer lines;
};

static struct append_job *append_job_of(struct background_job *job) {
    return CONTAINER_OF(job, struct append_job, job);
}

static void run_job(struct background_job *base) {
    struct append_job *job = append_job_of(base);
    char *cursor = job->lines.data;

    for (const char *line; (line = strsep(&cursor, "\n")) && *line;) {
        int r = append(job->state_dir, job->max_bytes, line);
        if (r < 0)
            log_warning_errno(r, "cannot add to the history in %s: %m", job->state_dir);
    }
}

static void free_job(struct background_job *job) {
    buffer_done(&append_job_of(job)->lines);
    free(append_job_of(job));
}

void history_flush(struct history *history) {
    static const struct background_job_type type = {run_job, NULL, free_job};

    struct append_job *job = history->unwritten.size > 0 ? calloc(1, sizeof(*job)) : NULL;
    if (!job)
        return;

    job->state_dir = history->config->state_dir;
    job->max_bytes = history->config->history_bytes;
    job->lines = TAKE_VALUE(history->unwritten, (struct buffer){0});
    background_submit(history->thread, &job->job, &type);
}

void history_add(struct history *history, cJSON *record) {
    if (history->config->history_bytes == 0)
        return;

    json_set_int(record, "format", BERTH_HISTORY_FORMAT);
    json_set_string(record, "ended_at", FORMAT_TIMESTAMP(now_usec(CLOCK_REALTIME)));
    _cleanup_free_ char *text = json_format(record);
    if (text)
        buffer_printf(&history->unwritten, "%s\n", text);
}

void history_done(struct history *history) {
    background_free(history->thread);
    buffer_done(&history->unwritten);
}

int history_open(const char *state_dir, int ret_fds[static HISTORY_FILES]) {
    _cleanup_close_ int dir_fd = open(state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir_fd < 0)
        return negative_errno();

    _cleanup_close_ int older_fd = openat(dir_fd, OLDER, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (older_fd < 0 && errno != ENOENT)
        return negative_errno();
    _cleanup_close_ int newer_fd = openat(dir_fd, NEWER, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (newer_fd < 0 && errno != ENOENT)
        return negative_errno();

    int n = 0;
    if (older_fd >= 0)
        ret_fds[n++] = TAKE_FD(older_fd);
    if (newer_fd >= 0)
        ret_fds[n++] = TAKE_FD(newer_fd);
    return n;
}
