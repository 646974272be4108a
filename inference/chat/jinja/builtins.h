/* The functions, methods, filters and tests that a template can call. */
#pragma once

#include "inference/chat/jinja/call.h"
#include "inference/chat/jinja/syntax.h"

/* `kind` is NODE_FUNCTION, NODE_METHOD, NODE_FILTER or NODE_TEST. */
struct value builtin_call(enum node_kind kind, const char *name, const struct jinja_call *call);

bool builtin_is_function(const char *name);
