/* The parser of whole templates. */
#pragma once

#include "inference/chat/jinja/syntax.h"

/* Returns the first statement. The nodes borrow from the source. */
struct node *parse_template(struct jinja_run *run, const char *source);
