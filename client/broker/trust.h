/* Decides whether the process behind a socket may be taken for the broker. A client hands it model
 * files, and runs a job with the environment that it sends, so an impostor could do both harms. */
#pragma once

#include "common/error.h"

/* `fd` is connected to `path`. The listener is trusted if it is root, this user, or the user in
 * $BERTH_BROKER_USER. Any other user is trusted only if the path leads through no folder that
 * others can write to, as /run/berth does. Fails with -EPERM. */
int broker_check_trust(int fd, const char *path, struct error *error);
