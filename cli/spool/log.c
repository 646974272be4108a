#include "cli/spool/log.h"

#include <inttypes.h>

#include "cli/spool/spool.h"
#include "common/fileio.h"

#define PREFIX "log."
#define FOLLOW_USEC (100 * USEC_PER_MSEC)

static const char *file_name(char out[static FORMAT_MAX], uint64_t number) {
    (void)snprintf(out, FORMAT_MAX, PREFIX "%" PRIu64, number);
    return out;
}
#define FILE_NAME(number) file_name((char[FORMAT_MAX]){0}, (number))

void job_log_done(struct job_log *log) {
    log->fd = safe_close(log->fd);
}

static void start_next_file(struct job_log *log) {
    if (log->number > 0)
        (void)unlinkat(log->folder_fd, FILE_NAME(log->number - 1), 0);
    log->fd = safe_close(log->fd);
    log->number++;
    log->size_bytes = 0;
}

void job_log_write(struct job_log *log, const char *data, size_t size) {
    uint64_t file_bytes = MAX(log->limit_bytes / 2, 1);

    while (size > 0) {
        if (log->size_bytes >= file_bytes)
            start_next_file(log);
        if (log->fd < 0)
            log->fd = openat(log->folder_fd, FILE_NAME(log->number),
                             O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

        ssize_t n =
            log->fd < 0 ? -1 : write(log->fd, data, MIN(size, file_bytes - log->size_bytes));
        if (n <= 0)
            break;
        log->size_bytes += (size_t)n;
        data += n;
        size -= (size_t)n;
    }
    log->lost_bytes += size;
}

/* Opens the first file that is numbered *number or higher. -ENOENT if there is none. */
static int open_from(int folder_fd, uint64_t *number) {
    _cleanup_free_ uint64_t *numbers = NULL;
    size_t n = 0;

    int r = spool_list_numbers(folder_fd, PREFIX, &numbers, &n);
    for (size_t i = 0; i < n; i++) {
        if (numbers[i] < *number)
            continue;

        int fd = openat(folder_fd, FILE_NAME(numbers[i]), O_RDONLY | O_CLOEXEC);
        if (fd >= 0)
            *number = numbers[i];
        if (fd >= 0 || errno != ENOENT)
            return fd < 0 ? negative_errno() : fd;
    }
    return r ?: -ENOENT;
}

static int copy_to_output(int fd) {
    char chunk[64 * KIB];
    ssize_t n = 0;
    int r = 0;

    while (r >= 0 && fd >= 0 && (n = read(fd, chunk, sizeof(chunk))) > 0)
        r = write_all(STDOUT_FILENO, chunk, (size_t)n);
    return n < 0 ? negative_errno() : r;
}

/* Each round looks for the runner and for a next file before it reads, so it misses no last write.
 */
int job_log_print(struct entry *entry, bool follow) {
    _cleanup_close_ int fd = -EBADF;

    for (uint64_t wanted = 0;;) {
        uint64_t number = wanted;

        int r = entry_refresh(entry);
        _cleanup_close_ int next_fd = open_from(entry->folder_fd, &number);
        r = r ?: copy_to_output(fd) ?: (next_fd == -ENOENT ? 0 : MIN(next_fd, 0));
        if (r < 0)
            return r;

        if (next_fd >= 0) {
            if (number > wanted)
                log_warning("the log passed --log-mib, so earlier output was dropped");
            (void)safe_close(fd);
            fd = TAKE_FD(next_fd);
            wanted = number + 1;
        } else if (follow && entry->has_runner) {
            (void)usleep(FOLLOW_USEC);
        } else {
            return 0;
        }
    }
}
