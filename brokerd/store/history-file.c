#include "brokerd/store/history-file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "brokerd/leases/privacy.h"
#include "common/fileio.h"
#include "common/text.h"

#define NEWER "history.jsonl"
#define OLDER "history.1.jsonl"
/* Far more than the records that can be on their way when the broker dies. */
#define RECENT_BYTES MIB

static int open_newer(int dir_fd, uint64_t *ret_size) {
    struct stat st;

    _cleanup_close_ int fd = openat(dir_fd, NEWER, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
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

/* A record starts with its lease's id, which is never used twice. */
static bool is_among_recent(int dir_fd, const char *name, const char *line) {
    _cleanup_buffer_ struct buffer tail = {0};

    _cleanup_close_ int fd = openat(dir_fd, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;

    (void)lseek(fd, -(off_t)RECENT_BYTES, SEEK_END);
    (void)read_all(fd, 2 * RECENT_BYTES, &tail);
    return memmem(buffer_string(&tail), tail.size, line, strcspn(line, ",") + 1);
}

int history_file_append(const char *state_dir, uint64_t max_bytes, const char *text,
                        bool unless_present) {
    _cleanup_buffer_ struct buffer line = {0};
    uint64_t size = 0;

    _cleanup_close_ int dir_fd = open(state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir_fd < 0)
        return negative_errno();

    if (unless_present &&
        (is_among_recent(dir_fd, NEWER, text) || is_among_recent(dir_fd, OLDER, text)))
        return 0;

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
    int r = line.failed ? -ENOMEM : write_all(fd, line.data, line.size);
    if (r < 0 && ftruncate(fd, (off_t)size) < 0)
        log_debug("cannot take a partial record out of the history: %m");
    return r;
}

/* Takes over the descriptor, and returns one of a copy in memory. */
static int copy_for_reader(int fd, uid_t reader) {
    _cleanup_fclose_ FILE *file = fdopen(fd, "r");
    _cleanup_free_ char *line = NULL;
    size_t capacity = 0;

    if (!file) {
        (void)safe_close(fd);
        return -ENOMEM;
    }

    _cleanup_close_ int copy = memfd_create("history", MFD_CLOEXEC);
    for (ssize_t size; copy >= 0 && (size = getline(&line, &capacity, file)) > 0;) {
        _cleanup_json_ cJSON *record = NULL;

        if (json_parse_object(line, (size_t)size, &record) < 0)
            continue;
        privacy_apply(record, reader);
        _cleanup_free_ char *text = json_format(record);
        if (!text || dprintf(copy, "%s\n", text) < 0)
            return -ENOMEM;
    }
    return copy < 0 || lseek(copy, 0, SEEK_SET) < 0 ? negative_errno() : TAKE_FD(copy);
}

static int open_for_reader(int dir_fd, const char *name, uid_t reader) {
    struct stat st;

    _cleanup_close_ int fd = openat(dir_fd, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) /* a link to nothing is a history that cannot be read, not an empty one */
        return errno == ENOENT && fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0
                   ? -ENOLINK
                   : negative_errno();
    if (fstat(fd, &st) < 0 || !S_ISREG(st.st_mode))
        return -EINVAL;
    return privacy_sees_all(reader) ? TAKE_FD(fd) : copy_for_reader(TAKE_FD(fd), reader);
}

int history_file_open(const char *state_dir, uid_t reader, int ret_fds[static HISTORY_FILES]) {
    _cleanup_close_ int dir_fd = open(state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir_fd < 0)
        return negative_errno();

    _cleanup_close_ int older_fd = open_for_reader(dir_fd, OLDER, reader);
    if (older_fd < 0 && older_fd != -ENOENT)
        return older_fd;
    _cleanup_close_ int newer_fd = open_for_reader(dir_fd, NEWER, reader);
    if (newer_fd < 0 && newer_fd != -ENOENT)
        return newer_fd;

    int n = 0;
    if (older_fd >= 0)
        ret_fds[n++] = TAKE_FD(older_fd);
    if (newer_fd >= 0)
        ret_fds[n++] = TAKE_FD(newer_fd);
    return n;
}
