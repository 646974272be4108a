#include "common/fileio.h"

#include <libgen.h>
#include <sys/stat.h>

#include "common/text.h"
#include "common/units.h"

int read_all(int fd, size_t max_size, struct buffer *out) {
    for (size_t total = 0;;) {
        char chunk[4096];
        ssize_t n = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof(chunk)));
        if (n < 0)
            return negative_errno();

        total += (size_t)n;
        if (total > max_size)
            return -EFBIG;
        buffer_append(out, chunk, (size_t)n);
        if (n == 0 || out->failed)
            return buffer_status(out);
    }
}

int read_file(int dir_fd, const char *path, size_t max_size, struct buffer *out) {
    _cleanup_close_ int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return negative_errno();
    return read_all(fd, max_size, out);
}

int read_attribute(int dir_fd, const char *path, char *out, size_t capacity) {
    _cleanup_close_ int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return negative_errno();

    ssize_t n = TEMP_FAILURE_RETRY(read(fd, out, capacity - 1));
    if (n < 0)
        return negative_errno();
    if (n > 0 && out[n - 1] == '\n')
        n--;
    out[n] = '\0';
    return (int)n;
}

int read_attribute_u64(int dir_fd, const char *path, uint64_t *ret) {
    char text[32];

    int r = read_attribute(dir_fd, path, text, sizeof(text));
    if (r < 0)
        return r;
    return parse_u64(text, ret);
}

int write_all(int fd, const void *data, size_t size) {
    for (size_t written = 0; written < size;) {
        ssize_t n = TEMP_FAILURE_RETRY(write(fd, (const char *)data + written, size - written));
        if (n < 0)
            return negative_errno();
        written += (size_t)n;
    }
    return 0;
}

static int write_and_rename(int dir_fd, const char *path, const void *data, size_t size,
                            mode_t mode, bool sync) {
    _cleanup_free_ char *temporary = text_format("%s.new", path);
    if (!temporary)
        return -ENOMEM;

    _cleanup_close_ int fd =
        openat(dir_fd, temporary, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode);
    if (fd < 0)
        return negative_errno();

    int r = write_all(fd, data, size);
    if (r >= 0 && sync && fsync(fd) < 0)
        r = negative_errno();
    /* Renaming over a file makes ext4 start writing the new one out; an exchange does not. */
    if (r >= 0 && renameat2(dir_fd, temporary, dir_fd, path, RENAME_EXCHANGE) < 0 &&
        renameat(dir_fd, temporary, dir_fd, path) < 0)
        r = negative_errno();
    (void)unlinkat(dir_fd, temporary, 0);
    return r;
}

int replace_file(int dir_fd, const char *path, const void *data, size_t size, mode_t mode) {
    return write_and_rename(dir_fd, path, data, size, mode, false);
}

static int sync_parent(int dir_fd, const char *path) {
    _cleanup_free_ char *copy = strdup(path);
    if (!copy)
        return -ENOMEM;

    _cleanup_close_ int fd = openat(dir_fd, dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 || fsync(fd) < 0 ? negative_errno() : 0;
}

int replace_file_synced(int dir_fd, const char *path, const void *data, size_t size, mode_t mode) {
    return write_and_rename(dir_fd, path, data, size, mode, true) ?: sync_parent(dir_fd, path);
}

int make_directories(const char *path, mode_t mode) {
    _cleanup_free_ char *prefix = text_format("%s/", path);
    if (!prefix)
        return -ENOMEM;

    for (char *slash = strchr(prefix + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(prefix, mode) < 0 && errno != EEXIST)
            return negative_errno();
        *slash = '/';
    }
    return 0;
}
