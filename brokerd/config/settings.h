/* The table of settings, which the flags and the config file share. */
#pragma once

#include "brokerd/config/config.h"
#include "common/options.h"

#define N_SETTING_GROUPS 4

/* Fills the groups of a command line whose target is `config`, and the terminator after them. */
void settings_groups(struct config *config, struct option_group ret[static N_SETTING_GROUPS + 1]);

void settings_set_defaults(struct config *config);
void settings_free(struct config *config);

/* Empties each list that `flags` also has: a flag replaces the file's list. */
void settings_drop_overridden_lists(struct config *config, struct config *flags);

/* Swaps the fixed settings of the two, and warns of each one that differs. */
void settings_keep_fixed(struct config *fresh, struct config *running);
