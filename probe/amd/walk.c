#include "probe/amd/walk.h"

#include "common/array.h"
#include "probe/sys/sysroot.h"

void walk_start(struct walk *walk, const struct sysroot *sysroot) {
    walk_done(walk);
    walk->directory = opendir(SYSROOT_PATH(sysroot, "/proc"));
}

void walk_done(struct walk *walk) {
    closedirp(&walk->directory);
    free(walk->pids);
    *walk = (struct walk){0};
}

pid_t walk_step(struct walk *walk) {
    if (!walk->directory)
        return walk->n_pids > 0 ? walk->pids[--walk->n_pids] : -1;

    /* With no memory to queue it, a PID is taken out of turn rather than missed. */
    pid_t pid = directory_next_number(walk->directory, "");
    if (pid >= 0)
        return ARRAY_APPEND(walk->pids, walk->n_pids, pid) < 0 ? pid : 0;

    (void)closedir(TAKE_PTR(walk->directory));
    sort_numbers(walk->pids, walk->n_pids);
    return 0;
}
