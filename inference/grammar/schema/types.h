/* Follows a schema's references, and tells which types it allows. */
#pragma once

#include "common/json.h"
#include "inference/grammar/automaton.h"
#include "inference/grammar/schema/value.h"

unsigned type_of_value(const cJSON *value);
/* The types that the value of a `type` keyword names. Returns 0 if it has an unknown name. */
unsigned types_named(const cJSON *type);

/* The part of `root` that a $ref such as "#/$defs/Pet" points to, or NULL. Sets *passed_id if the
 * way leads into a part with an $id, which changes the meaning of the references there. */
const cJSON *schema_resolve(const cJSON *root, const char *reference,
                            struct work_allowance *allowance, bool *passed_id);

/* The types that a member of the schema's objects may have, or TYPE_STRING if the schema does not
 * declare it. Where a call is written in tags, this decides whether 12 is a number or a string. */
unsigned schema_member_types(const cJSON *root, const char *key);
