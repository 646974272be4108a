/* Whether berthd can start on this host with these settings. --check-config and a real start run
 * the same checks, so the one passes only what the other accepts. They can block. */
#pragma once

#include "brokerd/config/config.h"
#include "common/error.h"

/* Logs each setting that would stop berthd, with its line if it came from the file. */
int config_check(const struct config *config, int argc, char *const *argv);

/* Reads http-token-file, or gives NULL if that is not set. */
int config_read_token(const struct config *config, char **ret, struct error *error);
