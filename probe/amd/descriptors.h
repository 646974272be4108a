/* One process's descriptors that are clients of one card. */
#pragma once

#include "probe/amd/fdinfo.h"
#include "probe/sys/sysroot.h"

struct descriptor {
    int fd;
    bool primary; /* it is of the node that can drive screens, /dev/dri/cardN */
    struct fdinfo info;
};

/* A zeroed struct is an empty list. */
struct descriptors {
    struct descriptor *items;
    size_t n_items;
};

void descriptors_done(struct descriptors *list);

/* These two replace the list with what the process has now. If it will not let us see, they return
 * -EACCES and leave the list as it was. */

/* Looks through all its descriptors. -ESRCH, with the list emptied, if /proc does not show it. */
int descriptors_scan(struct descriptors *list, const struct sysroot *sysroot, const char *address,
                     pid_t pid);
/* Reads only the listed ones again, unless one has gone: the client may have moved to another. */
int descriptors_refresh(struct descriptors *list, const struct sysroot *sysroot,
                        const char *address, pid_t pid);
