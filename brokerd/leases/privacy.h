/* A command's arguments can hold keys, so only its owner and root see them. */
#pragma once

#include <sys/types.h>

#include "common/json.h"

/* The reader of the HTTP pages. */
#define READER_ANONYMOUS ((uid_t) - 1)

bool privacy_sees_all(uid_t reader);
/* Cuts the row's "command" down to its program, unless the row's "uid" is the reader's. */
void privacy_apply(cJSON *row, uid_t reader);
