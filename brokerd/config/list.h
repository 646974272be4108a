/* Lists as people write them: a, b or a b or a; b or ["a", "b"]. */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

/* `quoted` says that the item was in quotes, and so is meant as one whatever is in it. */
typedef int list_item_handler(char *item, bool quoted, struct buffer *out, struct error *error);

/* Calls the handler for each item, which it may change, and stops at the first error. */
int list_parse(const char *text, list_item_handler *handler, struct buffer *out,
               struct error *error);

/* Appends an item to a list in the form that the config keeps, "a,b", unless it is there already.
 */
void list_add(struct buffer *out, const char *item);
