/* The names of the tools that a request refers to, in a tool's result or in tool_choice. A tool
 * with defer_loading stays hidden from the model until it is among them. */
#pragma once

#include "common/json.h"

struct tool_references {
    const char **names; /* sorted, and borrowed from the request */
    size_t n_names;
};

/* Fills a zeroed struct. `tool_choice` may be NULL. Call tool_references_done() either way. */
int tool_references_collect(struct tool_references *references, const cJSON *messages,
                            const cJSON *tool_choice);
void tool_references_done(struct tool_references *references);

bool tool_references_contain(const struct tool_references *references, const char *name);
