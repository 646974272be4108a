/* Python's two ways of filling values into a string. The string's own parts stay markup. */
#pragma once

#include "inference/chat/jinja/call.h"

/* pattern % values, with %s, %d and %%. */
struct value format_percent(struct jinja_run *run, struct string pattern, struct value_list values);

/* str.format(), with {}, {0} and {name}. */
builtin format_braces;
