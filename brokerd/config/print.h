/* The settings in effect, as a config file that reads back the same. */
#pragma once

#include "brokerd/config/config.h"

int config_print(struct config *config, FILE *file);
