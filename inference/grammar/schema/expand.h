/* Resolves the keywords that combine schemas: $ref, allOf, anyOf, oneOf, enum and const. */
#pragma once

#include "inference/grammar/schema/compiler.h"

/* Calls `on_case` once for each way to take the list's choices. That list has all the terms that
 * then apply, and only the types that they all allow. */
void term_list_expand(struct schema_compiler *compiler, const struct term_list *list,
                      void (*on_case)(struct schema_compiler *compiler,
                                      const struct term_list *list, void *userdata),
                      void *userdata);
