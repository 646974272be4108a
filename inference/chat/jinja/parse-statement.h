/* The parser of whole templates. */
#pragma once

#include "inference/chat/jinja/syntax.h"

/* Returns the first statement. The nodes borrow from the source. */
struct node *parse_template(struct run *run, const char *source);
