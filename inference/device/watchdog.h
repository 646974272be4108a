/* Notices a call into the GPU's runtime that does not come back. Such a call cannot be
 * interrupted, so another thread has to say so. */
#pragma once

#include "common/error.h"

struct watchdog;

/* The time allowed is $BERTH_GPU_TIMEOUT. Without `on_hang`, the reason is only logged. */
int watchdog_new(void (*on_hang)(const char *reason, void *userdata), void *userdata,
                 struct watchdog **ret, struct error *error);
void watchdog_free(struct watchdog *watchdog);

/* Call these before and after each call into the runtime, from any thread. */
void watchdog_enter(struct watchdog *watchdog);
void watchdog_leave(struct watchdog *watchdog);
