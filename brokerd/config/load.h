/* Reads berthd's settings: the defaults, then the config file, then the flags. */
#pragma once

#include "brokerd/config/config.h"

/* Leaves argv as it is, so a reload is another call. Errors are logged. -ECANCELED after --help or
 * --version; config_exit_status() gives the exit status for any failure. */
int config_load(int argc, char *const *argv, struct config *ret);
int config_exit_status(int r);
void config_done(struct config *config);

/* Replaces the running settings with freshly loaded ones, which it takes over. The fixed ones stay,
 * and a change to those is logged as needing a restart. */
void config_replace(struct config *config, struct config *fresh);
