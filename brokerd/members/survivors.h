/* Tells a first start from a start whose saved state has been deleted. */
#pragma once

#include <sys/types.h>

/* A live process that runs under a lease of the broker at this socket, or 0. It reads every
 * process's environment, and gives up after a few seconds. */
pid_t survivors_find(const char *socket_path);
