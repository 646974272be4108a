/* Values as text, spelled as Python spells them. Only a string printed by itself stays markup. */
#pragma once

#include "inference/chat/jinja/value.h"

/* As str(). */
void value_print(struct run *run, struct value value, struct prompt *out);
struct string value_to_string(struct run *run, struct value value);

/* As json.dumps(ensure_ascii=False). A negative indent keeps it on one line. */
struct value value_to_json(struct run *run, struct value value, int64_t indent);
