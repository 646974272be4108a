/* The methods and filters that work on text. */
#pragma once

#include "inference/chat/jinja/call.h"

builtin builtin_strip, builtin_lstrip, builtin_rstrip, builtin_split, builtin_replace;
builtin builtin_startswith, builtin_endswith, builtin_upper, builtin_lower, builtin_capitalize;
