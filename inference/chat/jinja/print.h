/* Values as text, spelled as Python spells them. Only a string printed by itself stays markup. */
#pragma once

#include "inference/chat/jinja/value.h"

/* As str(). What value_print() adds to `out` counts as the run's memory. */
void value_print(struct jinja_run *run, struct value value, struct prompt *out);
struct string value_to_string(struct jinja_run *run, struct value value);

/* The arguments of json.dumps(). */
struct json_style {
    int64_t indent; /* negative for one line */
    struct string item_separator, key_separator;
    bool ensure_ascii, sort_keys;
};

struct value value_to_json(struct jinja_run *run, struct value value, struct json_style style);
