#include "probe/amd/descriptors.h"

#include <sys/stat.h>

#include "common/array.h"
#include "common/fileio.h"
#include "common/text.h"
#include "probe/sys/sysroot.h"

#define DRM_MAJOR 226
#define DRM_RENDER_MINOR_MIN 128
#define FDINFO_MAX (8 * KIB)

struct target {
    const struct sysroot *sysroot;
    const char *address;
    pid_t pid;
};

void descriptors_done(struct descriptors *list) {
    free(list->items);
    *list = (struct descriptors){0};
}

static bool means_gone(int r) {
    return r == -ENOENT || r == -ESRCH;
}

/* Reading a client's fdinfo can wait on its card's locks, so keep away from other cards' nodes. */
static bool is_another_cards_node(const struct target *target, unsigned minor) {
    char name[NAME_MAX + 1], address[PCI_ADDRESS_SIZE];

    return read_link_name_in(SYSROOT_PATH(target->sysroot, "/sys/dev/char/%d:%u", DRM_MAJOR, minor),
                             "device", name, sizeof(name)) >= 0 &&
           pci_address_normalize(name, address) >= 0 && !streq(address, target->address);
}

/* Rules out most descriptors with one readlink(). A container can give a node any name, so only the
 * device number or the fdinfo shows for certain that it is a client. */
static int may_be_client(const struct target *target, int directory_fd,
                         struct descriptor *descriptor) {
    char name[16], link[PATH_MAX];
    struct statx status;

    (void)snprintf(name, sizeof(name), "%d", descriptor->fd);
    ssize_t size = readlinkat(directory_fd, name, link, sizeof(link) - 1);
    if (size < 0)
        return means_gone(-errno) ? 0 : -EACCES;
    link[size] = '\0';
    if (!strchr(link, '/'))
        return 0;

    /* Use cached attributes only, because the file could be on a network mount that has died. */
    if (statx(directory_fd, name, AT_STATX_DONT_SYNC, STATX_TYPE, &status) == 0 &&
        S_ISCHR(status.stx_mode)) {
        descriptor->primary = status.stx_rdev_minor < DRM_RENDER_MINOR_MIN;
        return status.stx_rdev_major == DRM_MAJOR &&
               !is_another_cards_node(target, status.stx_rdev_minor);
    }
    descriptor->primary = strstr(link, "dri/card");
    return strstr(link, "dev/") && !strstr(link, "/dev/shm/");
}

static const struct descriptor *find_fd(const struct descriptors *list, int fd) {
    for (size_t i = 0; i < list->n_items; i++)
        if (list->items[i].fd == fd)
            return &list->items[i];
    return NULL;
}

/* Appends the descriptor to `found` if it is a client of the card. */
static int read_descriptor(const struct target *target, struct descriptor now,
                           const struct descriptors *before, struct descriptors *found) {
    int fd = now.fd;
    char text[FDINFO_MAX];

    int r = read_attribute(AT_FDCWD,
                           SYSROOT_PATH(target->sysroot, "/proc/%d/fdinfo/%d", target->pid, fd),
                           text, sizeof(text));
    if (r < 0)
        return means_gone(r) ? 0 : -EACCES;
    if (!fdinfo_parse(text, &now.info) || !streq(now.info.address, target->address))
        return 0;

    if (!now.info.has_id)
        now.info.client_id = (uint64_t)target->pid << 32 | (unsigned)fd;
    const struct descriptor *earlier = find_fd(before, fd);
    if (!now.info.has_memory && earlier && earlier->info.client_id == now.info.client_id)
        now = *earlier;
    return ARRAY_APPEND(found->items, found->n_items, now);
}

static void replace(struct descriptors *list, struct descriptors *found) {
    descriptors_done(list);
    *list = TAKE_VALUE(*found, (struct descriptors){0});
}

int descriptors_scan(struct descriptors *list, const struct sysroot *sysroot, const char *address,
                     pid_t pid) {
    _cleanup_(descriptors_done) struct descriptors found = {0};
    const struct target target = {sysroot, address, pid};

    _cleanup_closedir_ DIR *directory = opendir(SYSROOT_PATH(sysroot, "/proc/%d/fd", pid));
    if (!directory) {
        if (!means_gone(-errno))
            return -EACCES;
        descriptors_done(list);
        return -ESRCH;
    }

    int directory_fd = dirfd(directory);
    for (int fd; directory_fd >= 0 && (fd = directory_next_number(directory, "")) >= 0;) {
        struct descriptor descriptor = {.fd = fd};

        int r = may_be_client(&target, directory_fd, &descriptor);
        if (r > 0)
            r = read_descriptor(&target, descriptor, list, &found);
        if (r < 0)
            return r;
    }
    replace(list, &found);
    return 0;
}

int descriptors_refresh(struct descriptors *list, const struct sysroot *sysroot,
                        const char *address, pid_t pid) {
    _cleanup_(descriptors_done) struct descriptors found = {0};
    const struct target target = {sysroot, address, pid};

    for (size_t i = 0; i < list->n_items; i++) {
        int r = read_descriptor(&target, list->items[i], list, &found);
        if (r < 0)
            return r;
    }
    if (found.n_items < list->n_items)
        return descriptors_scan(list, sysroot, address, pid);
    replace(list, &found);
    return 0;
}
