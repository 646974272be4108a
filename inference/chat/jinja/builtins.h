/* The functions, methods, filters and tests that a template can call. */
#pragma once

#include "inference/chat/jinja/syntax.h"

struct call {
    struct run *run;
    struct value subject; /* undefined for a function */
    struct value positional;
    struct dict keywords;
};

/* `kind` is NODE_FUNCTION, NODE_METHOD, NODE_FILTER or NODE_TEST. */
struct value builtin_call(enum node_kind kind, const char *name, const struct call *call);

bool builtin_is_function(const char *name);

/* By position or by name; undefined if it was not given. */
struct value call_argument(const struct call *call, size_t position, const char *name);

/* Those that work on text. */
typedef struct value builtin(const struct call *call);
builtin builtin_strip, builtin_lstrip, builtin_rstrip, builtin_split, builtin_replace;
builtin builtin_startswith, builtin_endswith, builtin_upper, builtin_lower, builtin_capitalize;
