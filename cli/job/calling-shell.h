/* Finds the process that a lease with no job is held for. */
#pragma once

#include <sys/types.h>

/* The nearest ancestor that will outlive berthctl. That skips the subshells of $(...) and of
 * pipelines, and programs such as timeout and sudo, which exit when berthctl does. */
int calling_shell_find(pid_t *ret);
