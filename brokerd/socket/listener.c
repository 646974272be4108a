#include "brokerd/socket/listener.h"

#include <grp.h>
#include <libgen.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include "brokerd/loop.h"
#include "common/fileio.h"
#include "common/socket.h"
#include "common/text.h"

/* Out of descriptors, the socket stays readable, and the loop would spin on it. */
#define ACCEPT_PAUSE_USEC (100 * USEC_PER_MSEC)

void listener_done(struct listener *listener) {
    if (listener->bound)
        (void)unlink(listener->path);
    loop_drop(&listener->source);
    loop_drop(&listener->pause);
    (void)safe_close(listener->fd);
    free(listener->path);
}

/* The socket's unit decides its group, so a setting that differs would be lost without a word. */
static void warn_of_other_group(const char *path, const char *name) {
    const struct group *group = name ? getgrnam(name) : NULL;
    struct stat st;

    if (group && stat(path, &st) == 0 && st.st_gid != group->gr_gid)
        log_warning("socket-group has no effect on a socket that systemd makes; run `berthctl "
                    "service install --socket-group %s`",
                    name);
}

static int adopt_socket(struct listener *listener, const struct config *config) {
    struct sockaddr_un address = {0};
    socklen_t size = sizeof(address) - 1;

    listener->fd = SD_LISTEN_FDS_START;
    if (sd_is_socket_unix(listener->fd, SOCK_STREAM, true, NULL, 0) <= 0 ||
        getsockname(listener->fd, (struct sockaddr *)&address, &size) < 0 ||
        fcntl(listener->fd, F_SETFL, O_NONBLOCK) < 0)
        return log_error_errno(ENOTSOCK, "the socket passed in is no listening Unix stream socket");

    warn_of_other_group(address.sun_path, config->socket_group);
    listener->path = strdup(address.sun_path);
    return listener->path ? 0 : log_oom();
}

int listener_claim(struct listener *listener, const struct config *config) {
    const char *path = config->socket_path;
    struct sockaddr_un address;
    struct stat st;

    if (sd_listen_fds(true) > 0)
        return adopt_socket(listener, config);

    _cleanup_free_ char *directory = path[0] == '/' ? NULL : get_current_dir_name();
    listener->path = directory ? text_format("%s/%s", directory, path) : strdup(path);
    if (!listener->path)
        return log_oom();
    if (socket_address(path, &address) < 0)
        return log_error_errno(ENAMETOOLONG, "%s is too long for a socket's path", path);

    _cleanup_close_ int fd = socket_connect(path);
    if (fd >= 0)
        return log_error_errno(EADDRINUSE, "another berthd is already running at %s", path);
    if (lstat(path, &st) < 0)
        return 0;
    if (!S_ISSOCK(st.st_mode))
        return log_error_errno(EEXIST, "%s exists and is not a socket", path);
    return fd == -ECONNREFUSED ? 0 : log_error_errno(fd, "%s may be in use: %m", path);
}

static int share_with_group(const char *path, const char *name) {
    const struct group *group = getgrnam(name);

    if (!group)
        return log_error_errno(ENOENT, "socket-group: there is no group %s", name);
    if (chown(path, (uid_t)-1, group->gr_gid) < 0 || chmod(path, 0660) < 0)
        return log_error_errno(errno, "cannot give %s to the group %s: %m", path, name);
    return 0;
}

static int bind_socket(struct listener *listener, const struct config *config) {
    const char *path = config->socket_path;
    struct sockaddr_un address;

    _cleanup_free_ char *copy = strdup(path);
    if (!copy)
        return log_oom();
    (void)make_directories(dirname(copy), config->socket_group ? 0755 : 0700);
    (void)socket_address(path, &address);
    (void)unlink(path);

    /* On Linux the file takes its mode from the socket, so it is never open to others. */
    listener->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener->fd < 0 || fchmod(listener->fd, 0600) < 0 ||
        bind(listener->fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(listener->fd, SOMAXCONN) < 0)
        return log_error_errno(errno, "cannot listen on %s: %m", path);

    listener->bound = true;
    return config->socket_group ? share_with_group(path, config->socket_group) : 0;
}

static int on_pause_over(_unused_ sd_event_source *source, _unused_ uint64_t usec, void *userdata) {
    return sd_event_source_set_enabled(((struct listener *)userdata)->source, SD_EVENT_ON);
}

static int on_connection(sd_event_source *source, int listening_fd, _unused_ uint32_t events,
                         void *userdata) {
    struct listener *listener = userdata;

    int fd = accept4(listening_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd >= 0)
        connections_accept(listener->connections, fd);
    else if (errno != EAGAIN && errno != ECONNABORTED) {
        if (!listener->pause)
            log_warning("cannot accept connections for the moment: %m");
        if (loop_set_timer(listener->connections->loop, &listener->pause,
                           now_usec(CLOCK_MONOTONIC) + ACCEPT_PAUSE_USEC, on_pause_over,
                           listener) >= 0)
            (void)sd_event_source_set_enabled(source, SD_EVENT_OFF);
    }
    return 0;
}

int listener_start(struct listener *listener, const struct config *config,
                   struct connections *connections) {
    listener->connections = connections;

    int r = listener->fd < 0 ? bind_socket(listener, config) : 0;
    if (r < 0)
        return r;

    r = sd_event_add_io(connections->loop, &listener->source, listener->fd, EPOLLIN, on_connection,
                        listener);
    return r < 0 ? log_error_errno(r, "cannot watch %s: %m", listener->path) : 0;
}
