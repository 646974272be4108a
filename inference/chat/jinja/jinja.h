/* The part of Jinja that chat templates are written in, set up as transformers sets it up.
 *
 * Every string remembers, byte by byte, whether the template wrote it or a variable brought it, so
 * the result says which markers are real. A template is untrusted: its time and memory are bounded,
 * and whatever is not understood is an error, never a guess. */
#pragma once

#include "common/json.h"
#include "inference/tokenizer/tokenizer.h"

struct jinja;

/* -EOPNOTSUPP, with the line, for a source that is not understood. */
int jinja_new(const char *source, struct jinja **ret, struct error *error);
void jinja_free(struct jinja *jinja);
DEFINE_CLEANUP(struct jinja *, jinja_free);

/* A string for `variables` that counts as the template's own, such as its bos_token. No JSON text
 * parses to one. */
static inline cJSON *jinja_markup(const char *string) {
    return cJSON_CreateRaw(string);
}

/* The same as a value for json_borrow(). */
#define JINJA_MARKUP(text) ((const cJSON){.type = cJSON_Raw, .valuestring = (char *)(text)})

/* Appends to `out`. -EINVAL with the template's own words if it calls raise_exception(), -EMSGSIZE
 * for a conversation of tens of megabytes, and -EOPNOTSUPP, with the line, for other failures.
 * Threads may share a template.
 * A number in `variables` that has a `valuestring` is read from that spelling. */
int jinja_render(const struct jinja *jinja, const cJSON *variables, struct prompt *out,
                 struct error *error);
