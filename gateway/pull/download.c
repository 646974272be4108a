#include "gateway/pull/download.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/fileio.h"
#include "common/hub-cache.h"
#include "common/text.h"
#include "gateway/pull/digest.h"

#define PARTIAL_SUFFIX ".incomplete"
#define FRUITLESS_TRIES_MAX 4
#define RETRY_PAUSE_USEC (250 * USEC_PER_MSEC)
#define PROGRESS_USEC (100 * USEC_PER_MSEC)

int download_open(struct download *download, struct error *error) {
    _cleanup_free_ char *root = hub_cache_root(),
                        *name = hub_cache_folder_name(download->hub->name.repository);

    download->folder = root && name ? text_format("%s/%s", root, name) : NULL;
    download->locks_folder = root && name ? text_format("%s/.locks/%s", root, name) : NULL;
    if (!download->folder || !download->locks_folder)
        return error_oom(error);

    int r = make_directories(download->locks_folder, 0777);
    return r < 0 ? error_set(error, r, "cannot write to %s: %m", root) : 0;
}

void download_done(struct download *download) {
    free(download->folder);
    free(download->locks_folder);
}

static char *blob_path(const struct download *download, const struct hub_file *file,
                       const char *suffix) {
    return text_format("%s/blobs/%s%s", download->folder, file->hash, suffix);
}

static uint64_t blob_bytes(const struct download *download, const struct hub_file *file,
                           const char *suffix) {
    _cleanup_free_ char *path = blob_path(download, file, suffix);
    struct stat st;

    return path && stat(path, &st) == 0 ? (uint64_t)st.st_size : 0;
}

uint64_t download_missing_bytes(const struct download *download) {
    uint64_t bytes = 0;

    for (size_t i = 0; i < download->model->n_files; i++) {
        const struct hub_file *file = &download->model->files[i];

        if (blob_bytes(download, file, "") != file->bytes)
            bytes += saturating_sub(file->bytes, blob_bytes(download, file, PARTIAL_SUFFIX));
    }
    return bytes;
}

static int make_folder_of(const char *path) {
    _cleanup_free_ char *folder = strndup(path, (size_t)(basename(path) - path));

    return folder ? make_directories(folder, 0777) : -ENOMEM;
}

/* One blob */

struct blob_writer {
    const struct download *download;
    const struct hub_file *file;
    int fd;
    uint64_t size;
    struct file_digest digest; /* of those bytes */
    usec_t progress_usec;
    int write_error;
};

static void blob_writer_done(struct blob_writer *writer) {
    safe_close(writer->fd);
    file_digest_done(&writer->digest);
}

static void count_bytes(struct blob_writer *writer, const char *data, size_t size) {
    usec_t now = now_usec(CLOCK_MONOTONIC);

    file_digest_add(&writer->digest, data, size);
    writer->size += size;
    if (writer->download->on_progress &&
        (now >= writer->progress_usec || writer->size == writer->file->bytes)) {
        writer->download->on_progress(writer->file->path, writer->size, writer->file->bytes);
        writer->progress_usec = now + PROGRESS_USEC;
    }
}

static int start_over(struct blob_writer *writer) {
    writer->size = 0;
    return ftruncate(writer->fd, 0) < 0 ? negative_errno()
                                        : file_digest_begin(&writer->digest, writer->file, NULL);
}

static int on_data(uint64_t offset, const char *data, size_t size, void *userdata) {
    struct blob_writer *writer = userdata;

    if (offset + size > writer->file->bytes)
        return -EFBIG;
    writer->write_error =
        (offset < writer->size ? start_over(writer) : 0) ?: write_all(writer->fd, data, size);
    if (writer->write_error < 0)
        return writer->write_error;
    count_bytes(writer, data, size);
    return 0;
}

static int hash_what_is_there(struct blob_writer *writer) {
    char block[128 * KIB];
    ssize_t size;

    while ((size = read(writer->fd, block, sizeof(block))) > 0)
        count_bytes(writer, block, (size_t)size);
    if (size < 0)
        return negative_errno();
    return writer->size > writer->file->bytes ? start_over(writer) : 0;
}

/* A long download may break often, so only several fruitless tries in a row end it. */
static int fetch_rest(struct blob_writer *writer, struct error *error) {
    const struct download *download = writer->download;
    uint64_t most_bytes = writer->size;

    for (unsigned n_fruitless = 0; writer->size < writer->file->bytes;) {
        int r = hub_fetch(download->hub, download->model->commit, writer->file->path, writer->size,
                          on_data, writer, error);
        if (writer->write_error < 0)
            return error_set(error, writer->write_error, "cannot write to %s: %m",
                             download->folder);
        if (r >= 0 && writer->size < writer->file->bytes)
            r = error_set(error, EAGAIN, "%s ended too soon", writer->file->path);

        n_fruitless = writer->size > most_bytes ? 0 : n_fruitless + 1;
        most_bytes = MAX(most_bytes, writer->size);
        if (r != -EAGAIN)
            return r;
        if (n_fruitless == FRUITLESS_TRIES_MAX)
            return error_set(error, r, "%.300s; run the same command again to resume",
                             error->message);
        (void)usleep((useconds_t)(RETRY_PAUSE_USEC << n_fruitless));
    }
    return 0;
}

static int fetch_blob(const struct download *download, const struct hub_file *file,
                      const char *path, struct error *error) {
    _cleanup_free_ char *partial = blob_path(download, file, PARTIAL_SUFFIX);
    _cleanup_(blob_writer_done) struct blob_writer writer = {download, file, -EBADF};

    int r = partial ? file_digest_begin(&writer.digest, file, error) : error_oom(error);
    if (r < 0)
        return r;
    if (make_folder_of(partial) >= 0)
        writer.fd = open(partial, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    r = writer.fd < 0 ? negative_errno() : hash_what_is_there(&writer);
    if (r < 0)
        return error_set(error, r, "%s: %m", partial);

    r = fetch_rest(&writer, error);
    if (r < 0)
        return r;
    if (!file_digest_matches(&writer.digest, file)) {
        (void)unlink(partial);
        return error_set(error, EBADMSG, "%s does not match its %s, and was deleted; try again",
                         file->path, strlen(file->hash) == 64 ? "SHA-256" : "hash");
    }
    if (fsync(writer.fd) < 0 || rename(partial, path) < 0)
        return error_set(error, errno, "cannot write %s: %m", path);
    return 0;
}

static int ensure_blob(const struct download *download, const struct hub_file *file,
                       struct error *error) {
    _cleanup_free_ char *lock_path = text_format("%s/%s.lock", download->locks_folder, file->hash);
    _cleanup_free_ char *path = blob_path(download, file, "");

    if (!lock_path || !path)
        return error_oom(error);
    _cleanup_close_ int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        log_info("waiting for another download of %s", file->path);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return error_set(error, errno, "cannot lock %s: %m", lock_path);

    return access(path, F_OK) == 0 && blob_bytes(download, file, "") == file->bytes
               ? 0
               : fetch_blob(download, file, path, error);
}

/* The snapshot */

static char *snapshot_path(const struct download *download, const struct hub_file *file) {
    return text_format("%s/snapshots/%s/%s", download->folder, download->model->commit, file->path);
}

static int link_blob(const struct download *download, const struct hub_file *file,
                     struct error *error) {
    _cleanup_free_ char *path = snapshot_path(download, file);
    _cleanup_buffer_ struct buffer target = {0};

    for (const char *slash = file->path; (slash = strchr(slash, '/')); slash++)
        buffer_puts(&target, "../");
    buffer_printf(&target, "../../blobs/%s", file->hash);
    if (!path || target.failed)
        return error_oom(error);
    if (access(path, F_OK) == 0)
        return 0;

    (void)unlink(path); /* a link whose blob is gone */
    if (make_folder_of(path) < 0 || (symlink(target.data, path) < 0 && errno != EEXIST))
        return error_set(error, errno, "cannot make %s: %m", path);
    return 0;
}

int download_run(const struct download *download, char **ret_path, struct error *error) {
    const struct hub_model *model = download->model;
    _cleanup_free_ char *reference = text_format("%s/refs/main", download->folder);
    int r = reference ? 0 : error_oom(error);

    for (size_t i = 0; i < model->n_files && r >= 0; i++)
        r = ensure_blob(download, &model->files[i], error)
                ?: link_blob(download, &model->files[i], error);
    if (r < 0)
        return r;

    r = make_folder_of(reference)
            ?: replace_file(AT_FDCWD, reference, model->commit, strlen(model->commit), 0644);
    if (r < 0)
        return error_set(error, r, "cannot write %s: %m", reference);
    *ret_path = snapshot_path(download, &model->files[0]);
    return *ret_path ? 0 : error_oom(error);
}
