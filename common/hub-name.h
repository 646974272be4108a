/* The name of a model on the Hugging Face hub, OWNER/REPO[:QUANT], and the file that it means. */
#pragma once

#include "common/error.h"

struct hub_name {
    char repository[200]; /* OWNER/REPO */
    char tag[200];        /* empty if there is none */
};

/* The name may have the hub's address before it, as Ollama's users and a browser write it. */
int hub_name_parse(const char *text, struct hub_name *ret, struct error *error);
/* Whether the text is such a name, and not a path: a file that exists always wins. */
bool hub_is_name(const char *text);

/* How well a file of the repository suits the tag. The highest is the one that is meant, and 0
 * means not at all. With no tag, Q4_K_M is best, then Q4_0, then any model. */
unsigned hub_file_rank(const char *path, const char *tag);
