/* The methods and filters that work on text. */
#pragma once

#include "inference/chat/jinja/call.h"

builtin builtin_strip, builtin_lstrip, builtin_rstrip, builtin_split, builtin_splitlines;
builtin builtin_replace, builtin_indent, builtin_escape;
builtin builtin_startswith, builtin_endswith, builtin_removeprefix, builtin_removesuffix;
builtin builtin_find, builtin_count, builtin_isdigit;
builtin builtin_upper, builtin_lower, builtin_capitalize, builtin_title;
