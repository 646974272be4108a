/* ROCm 5, which Debian 13 ships, aborts the process at start-up if it meets a GPU that is newer
 * than itself. Berth therefore looks at the kernel's list of GPUs before it starts that release. */
#pragma once

#include "common/error.h"

#define KFD_NODES_FOLDER "/sys/class/kfd/kfd/topology/nodes"

/* Returns 0 if ROCm 5 can start, -ELIBACC if it would abort, and -ENODEV if there is no GPU. */
int rocm5_check_gpus(const char *nodes_folder, struct error *error);
