#include "common/model-files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/hub-cache.h"
#include "common/model-name.h"
#include "common/text.h"

static int model_files_add(struct model_files *files, const char *path, struct error *error) {
    struct stat st;

    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    _cleanup_close_ int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0 || fstat(fd, &st) < 0)
        return error_set(error, errno, "%s: %m", path);
    if (S_ISDIR(st.st_mode))
        return error_set(error, EISDIR, "%s: is a directory, not a GGUF file", path);
    if (!S_ISREG(st.st_mode))
        return error_set(error, EINVAL, "%s: is not a regular file", path);

    files->fds[files->n_fds++] = TAKE_FD(fd);
    return 0;
}

int model_files_open(const char *path, struct model_files *ret, struct error *error) {
    _cleanup_model_files_ struct model_files files = {0};
    int stem_size = 0;

    _cleanup_free_ char *cached = NULL;
    if (hub_is_name(path)) {
        int r = hub_cache_find(path, &cached, error);
        if (r < 0)
            return r;
        path = cached;
    }

    size_t count = model_part_count(path, &stem_size);
    if (count > ELEMENTSOF(files.fds))
        return error_set(error, EMFILE, "%s: is split into more than %zu files", path,
                         ELEMENTSOF(files.fds));

    for (size_t i = 0; i < MAX(count, 1); i++) {
        _cleanup_free_ char *part =
            count > 1 ? text_format("%.*s-%05zu-of-%05zu.gguf", stem_size, path, i + 1, count)
                      : strdup(path);
        if (!part)
            return error_oom(error);

        int r = model_files_add(&files, part, error);
        if (r < 0)
            return r;
    }

    *ret = TAKE_VALUE(files, (struct model_files){0});
    return 0;
}

void model_files_done(struct model_files *files) {
    while (files->n_fds > 0)
        (void)safe_close(files->fds[--files->n_fds]);
}
