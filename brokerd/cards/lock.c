/* The lock is a name in the abstract socket namespace, which needs no directory that all users can
 * write to, and goes when its process does. Any user can bind such a name, so its holder is
 * checked. */
#include "brokerd/cards/lock.h"

#include <inttypes.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "common/text.h"

/* Services such as the system broker have uids below this. */
#define FIRST_ORDINARY_UID 1000

static int new_socket(void) {
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

/* A broker yields to root, to a service and to its own user. One ordinary user's broker also yields
 * to another's, but the system's never does. */
static bool holder_is_a_broker(const struct sockaddr_un *address, socklen_t address_size) {
    struct ucred holder;
    socklen_t size = sizeof(holder);
    struct process_stat stat;

    _cleanup_close_ int fd = new_socket();
    if (fd < 0 || connect(fd, (const struct sockaddr *)address, address_size) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &holder, &size) < 0)
        return false;
    if (holder.uid < FIRST_ORDINARY_UID || holder.uid == geteuid())
        return true;
    return geteuid() >= FIRST_ORDINARY_UID && process_stat_read(holder.pid, &stat) >= 0 &&
           streq(stat.name, "berthd");
}

int card_lock(const struct probe *probe, const struct card *card, struct error *error) {
    const char *sysroot = probe->sysroot.path;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct stat root = {0};

    /* A sysroot's cards are not the host's. */
    if (!isempty(sysroot) && stat(sysroot, &root) < 0)
        return error_set(error, errno, "%s: %m", sysroot);

    int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "berth/%jx:%jx/%s",
                          (uintmax_t)root.st_dev, (uintmax_t)root.st_ino, card->address);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);

    _cleanup_close_ int fd = new_socket();
    if (fd >= 0 && bind(fd, (const struct sockaddr *)&address, size) == 0 &&
        listen(fd, SOMAXCONN) == 0)
        return TAKE_FD(fd);
    if (fd < 0 || errno != EADDRINUSE)
        return error_set(error, errno, "cannot lock %s: %m", card->id);

    if (holder_is_a_broker(&address, size))
        return error_set(error, EBUSY,
                         "another berthd already schedules %s (%s); use that one, or give this one "
                         "other cards with --gpu",
                         card->id, card->address);

    log_warning(
        "a process that is no trusted broker holds the lock of %s; scheduling it all the same",
        card->id);
    return TAKE_FD(fd);
}

void card_lock_answer(int fd) {
    for (int asker; (asker = accept4(fd, NULL, NULL, SOCK_CLOEXEC)) >= 0;)
        (void)close(asker);
}
