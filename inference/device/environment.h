/* The environment variables that a GPU runtime reads when it starts. */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

#define GFX_OVERRIDE_VARIABLE "HSA_OVERRIDE_GFX_VERSION"

/* Adjusts this process's environment for ROCm. Call it before device_open(), and before any thread
 * starts, because setenv() is not safe beside other threads. */
int device_prepare_environment(struct error *error);

/* Each appends " NAME=VALUE" for the variables that are set. An override gives a GPU another
 * target, and a filter hides GPUs. */
void environment_list_overrides(struct buffer *out);
void environment_list_filters(struct buffer *out);

/* Fails, naming the folder, if ROCm's compiler could not create its temporary files. */
int environment_check_temporary_folder(struct error *error);
