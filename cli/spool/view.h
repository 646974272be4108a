/* Formats submitted jobs, for scripts and for people. */
#pragma once

#include "cli/spool/entry.h"
#include "common/terminal.h"

cJSON *entry_to_json(const struct entry *entry);

void view_entry_heading(struct buffer *out);
void view_entry(const struct terminal *terminal, struct buffer *out, const struct entry *entry);

/* Appends why it has not run or did not end by itself, if that is known. It is users' text. */
void entry_explain(struct buffer *out, const struct entry *entry);
