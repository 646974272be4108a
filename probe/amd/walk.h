/* Goes through /proc in small steps. The highest PIDs come first, because a process that has just
 * opened a card has most often just started. */
#pragma once

#include "probe/sys/sysroot.h"

/* A zeroed struct is a walk that is over. */
struct walk {
    DIR *directory; /* until it has all been listed */
    pid_t *pids;
    size_t n_pids;
};

void walk_start(struct walk *walk, const struct sysroot *sysroot);
void walk_done(struct walk *walk);

/* The next PID; 0 for a step spent on listing them; -1 at the end. */
pid_t walk_step(struct walk *walk);
