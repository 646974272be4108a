#include "gateway/catalog/watch.h"

#include <sys/inotify.h>

#include "common/text.h"

static int watch_folder_of(int fd, const char *path) {
    _cleanup_free_ char *folder = text_format("%.*s.", (int)(basename(path) - path), path);

    if (!folder)
        return -ENOMEM;
    return inotify_add_watch(fd, folder, IN_CLOSE_WRITE | IN_MOVED_TO) < 0 ? negative_errno() : 0;
}

/* The path may be a link, as into a repository of dotfiles. Then its target's folder counts too. */
int file_watch_open(const char *path) {
    _cleanup_free_ char *target = realpath(path, NULL);
    _cleanup_close_ int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);

    if (fd < 0)
        return negative_errno();
    return watch_folder_of(fd, path) ?: watch_folder_of(fd, target ?: path) ?: TAKE_FD(fd);
}

bool file_watch_read(int fd, const char *path) {
    _Alignas(struct inotify_event) char events[4096];
    _cleanup_free_ char *target = realpath(path, NULL);
    bool saved = false;

    for (ssize_t size; (size = read(fd, events, sizeof(events))) > 0;)
        for (const char *at = events; at < events + size;) {
            const struct inotify_event *event = (const void *)at;

            saved |= event->len == 0 || streq(event->name, basename(path)) ||
                     streq(event->name, basename(target ?: path));
            at += sizeof(*event) + event->len;
        }
    return saved;
}
