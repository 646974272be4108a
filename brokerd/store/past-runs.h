/* Teaches the core what the history says of earlier runs. */
#pragma once

#include "brokerd/core/core.h"

/* Reads the history files, which blocks: call it before the broker starts to listen. */
void past_runs_load(struct core *core, const char *state_dir);
