/* The tools that a client offers, as a JSON list in OpenAI's form. */
#pragma once

#include "common/json.h"

/* Returns -EINVAL unless each tool is a named function. */
int tools_check(const cJSON *tools, struct error *error);
/* The tool's `function` object, or NULL. */
const cJSON *tools_find(const cJSON *tools, const char *name);
