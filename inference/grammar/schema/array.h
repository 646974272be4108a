/* The arrays that a list of terms allows. */
#pragma once

#include "inference/grammar/schema/compiler.h"

/* Matches one of them, up to the end of the rule. */
node_id compile_array(struct schema_compiler *compiler, const struct term_list *list);
