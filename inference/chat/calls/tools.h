/* The tools that a client offers, as a JSON list in OpenAI's form. */
#pragma once

#include "common/json.h"

/* Returns -EINVAL unless each tool is a named function. */
int tools_check(const cJSON *tools, struct error *error);
/* The tool with this name, or NULL. */
const cJSON *tools_find(const cJSON *tools, const char *name);

const char *tool_name(const cJSON *tool);
/* The schema of the tool's arguments, or NULL. */
const cJSON *tool_parameters(const cJSON *tool);
/* Whether the client asks for arguments that always fit that schema. */
bool tool_is_strict(const cJSON *tool);

/* Appends a tool to a list. Only `name` may not be NULL. `parameters` must outlive the list. */
void tools_add(cJSON *tools, const char *name, const char *description, const cJSON *parameters,
               bool is_strict);
