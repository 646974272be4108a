/* Whether a card drives a screen, and which processes may be its compositor. */
#pragma once

#include "common/process.h"
#include "probe/sys/sysroot.h"

/* For a card's directory in sysfs. It reads cached state, so it does not wake the card. */
bool display_is_enabled(const char *device_path);

/* How much a process that cannot be read looks like a compositor. */
enum compositor_sign {
    COMPOSITOR_UNLIKELY,
    COMPOSITOR_OWN_USER,     /* it is this user's, and nothing explains why it is unreadable */
    COMPOSITOR_CAPABILITIES, /* it has file capabilities, as packages give to compositors */
    COMPOSITOR_NAMED,        /* it has a well-known compositor's name */
};

bool compositor_is_named(const char *name);
enum compositor_sign compositor_sign_of(const struct sysroot *sysroot,
                                        const struct process_stat *stat);
