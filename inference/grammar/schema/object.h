/* The objects that a list of terms allows. */
#pragma once

#include "inference/grammar/schema/compiler.h"

/* Matches one of them, up to the end of the rule. Named members come first, in a fixed order. */
node_id compile_object(struct schema_compiler *compiler, const struct term_list *list);
