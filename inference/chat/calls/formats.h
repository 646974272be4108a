/* The table of the tool-call formats that are understood. */
#pragma once

#include "inference/chat/calls/call.h"

/* The format that a chat template teaches. Returns false if there is none; `ret` is then a default,
 * which still names the markers to keep in the text. */
bool call_format_detect(const char *template_source, const struct call_format **ret);
