#include "cli/blocking/history.h"

#include <string.h>
#include <sys/stat.h>

#include "cli/blocking/broker.h"
#include "common/version.h"

/* The broker's longest request is 64 KiB, so a longer line is damage. */
#define LINE_MAX_BYTES (256 * KIB)

void history_files_done(struct history_files *files) {
    while (files->n_fds > 0)
        (void)safe_close(files->fds[--files->n_fds]);
}

static int cannot_read(int error) {
    (void)log_error_errno(error, "cannot read the history: %m");
    return EXIT_FAILURE;
}

int history_files_open(struct history_files *files, const char *socket_option) {
    _cleanup_json_ cJSON *request = message_new(MESSAGE_HISTORY);
    struct stat st;

    int status = broker_ask_for_fds(socket_option, request, files->fds, &files->n_fds);
    for (size_t i = 0; status == 0 && i < files->n_fds; i++) {
        if (fstat(files->fds[i], &st) < 0)
            return cannot_read(errno);
        if (!S_ISREG(st.st_mode))
            return cannot_read(S_ISDIR(st.st_mode) ? EISDIR : ESPIPE);
        files->sizes[i] = st.st_size;
    }
    return status;
}

struct pass {
    struct history_files *files;
    history_handler *handle;
    void *userdata;
    char *window;
};

static int read_line(const struct pass *pass, const char *line, size_t size) {
    _cleanup_json_ cJSON *record = NULL;

    if (size == 0 || (size == 1 && *line == '\r'))
        return 0;
    if (json_parse_object(line, size, &record) < 0) {
        pass->files->n_damaged++;
        return 0;
    }
    if (json_get_u64(record, "format", 0) > BERTH_HISTORY_FORMAT) {
        log_error("a newer Berth wrote this history; upgrade berthctl to read it");
        return EXIT_FAILURE;
    }
    return pass->handle(record, pass->userdata);
}

/* Each read begins at the start of a line, so no part of one has to be carried over. */
static int read_one_file(const struct pass *pass, int fd, off_t file_size) {
    for (off_t offset = 0; offset < file_size;) {
        ssize_t n =
            pread(fd, pass->window, MIN(LINE_MAX_BYTES, (size_t)(file_size - offset)), offset);
        if (n <= 0)
            return n < 0 ? cannot_read(errno) : 0;

        const char *last = memrchr(pass->window, '\n', (size_t)n);
        const char *end = last ? last + 1 : pass->window + n;
        for (const char *line = pass->window; line < end;) {
            const char *newline = memchr(line, '\n', (size_t)(end - line)) ?: end;

            int status = read_line(pass, line, (size_t)(newline - line));
            if (status != 0)
                return status;
            line = newline + 1;
        }
        offset += end - pass->window;
    }
    return 0;
}

int history_files_read(struct history_files *files, history_handler *handle, void *userdata) {
    _cleanup_free_ char *window = malloc(LINE_MAX_BYTES + 1);
    const struct pass pass = {files, handle, userdata, window};
    int status = window ? 0 : cannot_read(ENOMEM);

    files->n_damaged = 0;
    for (size_t i = 0; status == 0 && i < files->n_fds; i++)
        status = read_one_file(&pass, files->fds[i], files->sizes[i]);
    return status;
}
