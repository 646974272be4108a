#include "cli/spool/spool.h"

#include <inttypes.h>
#include <pwd.h>
#include <sys/stat.h>

#include "common/array.h"
#include "common/fileio.h"
#include "common/text.h"
#include "common/units.h"

static const char *folder_name(char out[static FORMAT_MAX], uint64_t id) {
    (void)snprintf(out, FORMAT_MAX, "%" PRIu64, id);
    return out;
}
#define FOLDER_NAME(id) folder_name((char[FORMAT_MAX]){0}, (id))

static char *spool_path(void) {
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");

    if (state && state[0] == '/')
        return text_format("%s/berthctl/jobs", state);
    if (!home || home[0] != '/') {
        const struct passwd *user = getpwuid(geteuid());
        home = user ? user->pw_dir : NULL;
    }
    return home ? text_format("%s/.local/state/berthctl/jobs", home) : NULL;
}

int spool_open(bool create, struct error *error) {
    _cleanup_free_ char *path = spool_path();
    struct stat st;

    if (!path)
        return error_set(error, ENOENT, "set HOME or XDG_STATE_HOME, under which jobs are kept");
    int r = create ? make_directories(path, 0700) : 0;
    if (r < 0)
        return error_set(error, r, "cannot make %s: %m", path);

    _cleanup_close_ int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &st) < 0)
        return error_set(error, errno, "cannot open %s: %m", path);
    /* Under sudo, $HOME may still be the caller's, and root must not run what is stored there. */
    if (st.st_uid != geteuid() || (st.st_mode & (S_IWGRP | S_IWOTH)))
        return error_set(error, EPERM, "%s must be yours, and writable by nobody else", path);
    return TAKE_FD(fd);
}

static DIR *open_listing(int folder_fd, const char *name) {
    _cleanup_close_ int fd = openat(folder_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);

    if (dir)
        (void)TAKE_FD(fd);
    return dir;
}

static int compare_numbers(const void *a, const void *b) {
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;

    return (first > second) - (first < second);
}

int spool_list_numbers(int folder_fd, const char *prefix, uint64_t **ret, size_t *ret_n) {
    _cleanup_closedir_ DIR *dir = open_listing(folder_fd, ".");
    _cleanup_free_ uint64_t *numbers = NULL;
    uint64_t number;
    size_t n = 0;

    if (!dir)
        return negative_errno();
    for (const struct dirent *file; (file = readdir(dir));)
        if (parse_u64(startswith(file->d_name, prefix) ?: "", &number) >= 0 &&
            ARRAY_APPEND(numbers, n, number) < 0)
            return -ENOMEM;

    if (n > 0)
        qsort(numbers, n, sizeof(*numbers), compare_numbers);
    *ret = TAKE_PTR(numbers);
    *ret_n = n;
    return 0;
}

int spool_add(int spool_fd, uint64_t *ret_id) {
    _cleanup_free_ uint64_t *ids = NULL;
    size_t n_ids = 0;

    int r = spool_list_numbers(spool_fd, "", &ids, &n_ids);
    if (r < 0)
        return r;

    uint64_t id = n_ids > 0 ? ids[n_ids - 1] + 1 : 1;
    for (; mkdirat(spool_fd, FOLDER_NAME(id), 0700) < 0; id++)
        if (errno != EEXIST)
            return negative_errno();
    *ret_id = id;
    return fsync(spool_fd) < 0 ? negative_errno() : 0;
}

int spool_open_folder(int spool_fd, uint64_t id) {
    int fd = openat(spool_fd, FOLDER_NAME(id), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    return fd < 0 ? negative_errno() : fd;
}

void spool_remove(int spool_fd, uint64_t id) {
    _cleanup_closedir_ DIR *dir = open_listing(spool_fd, FOLDER_NAME(id));
    int fd = dir ? dirfd(dir) : -EBADF;

    for (const struct dirent *file; fd >= 0 && (file = readdir(dir));)
        (void)unlinkat(fd, file->d_name, 0);
    (void)unlinkat(spool_fd, FOLDER_NAME(id), AT_REMOVEDIR);
}
