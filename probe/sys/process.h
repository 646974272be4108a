/* A process's own RAM. It comes from the real /proc, even under a sysroot. */
#pragma once

#include "probe/reading.h"

/* Anonymous and shared RSS, or BYTES_UNKNOWN. */
uint64_t process_host_bytes(pid_t pid);

/* Appends a process to the reading and returns its index, or -ENOMEM. */
int reading_add_process(struct reading *reading, const struct process_stat *stat);
