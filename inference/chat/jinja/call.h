/* A template's call of a function, method, filter or test. */
#pragma once

#include "inference/chat/jinja/value.h"

struct jinja_call {
    struct jinja_run *run;
    struct value subject; /* undefined for a function */
    struct value_list positional;
    struct value_list keywords; /* a dict */
};

typedef struct value builtin(const struct jinja_call *call);

/* Finds an argument by position or by name. Undefined if it was not given. */
static inline struct value call_argument(const struct jinja_call *call, size_t position,
                                         const char *name) {
    if (position < call->positional.count)
        return call->positional.items[position];

    const struct value *found = dict_find(call->run, &call->keywords, value_text(name));
    return found ? *found : UNDEFINED;
}
