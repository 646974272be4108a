/* Formats the status object and events for people to read. */
#pragma once

#include "common/json.h"
#include "common/terminal.h"

/* Appends whole lines, none wider than the terminal. It also takes the object of `berthctl probe`.
 */
void view_status(const struct terminal *terminal, struct buffer *out, const cJSON *status);

/* Appends the id, and also the name if the id does not show it: an id keeps only a name's ASCII.
 * The result holds users' text, unescaped. */
void view_id(struct buffer *out, const char *id, const char *name);

typedef void row_viewer(const struct terminal *terminal, struct buffer *out, const cJSON *row);
row_viewer view_lease;   /* a row of "leases" */
row_viewer view_request; /* a row of "waiting" */

/* The rows under a title, or nothing if there are none. */
void view_section(const struct terminal *terminal, struct buffer *out, const char *title,
                  const cJSON *rows, row_viewer *view);

/* Appends one line with no newline. It holds users' text, unescaped. */
void view_event(struct buffer *out, const cJSON *event);

/* Prints the object as JSON or for people, and returns the exit status. */
int print_status(const cJSON *status, bool json);
