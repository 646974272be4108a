/* How each family of models writes a tool call. One description serves both the grammar that keeps
 * a call well-formed and the parser that reads it. */
#pragma once

#include "inference/grammar/schema/schema.h"

#define CALL_MARKERS_MAX 3
#define CALL_OPENERS_MAX 2

struct call_format {
    /* A template teaches this format if its source has all the signs, and not the foreign one. */
    const char *signs[2], *foreign_sign;

    /* These two lists end with NULL. The markers may be control tokens. An opener starts a call
     * wherever it comes in the answer; a call with no opener can only start the answer. */
    const char *markers[CALL_MARKERS_MAX + 1];
    const char *openers[CALL_OPENERS_MAX + 1];

    /* Regular expressions for the text around the tool's name and its arguments. */
    const char *before_name, *after_name, *after_arguments;
    /* Set if the calls are items of one list: what leads to a later call, and what ends the list.
     */
    const char *before_next_name, *after_last;
    struct value_syntax syntax;

    bool one_call;    /* a message has at most one */
    bool short_ids;   /* a call's id must have nine letters or digits */
    bool in_channels; /* a call is a Harmony message of its own */
};

/* The format that a template teaches, or NULL. */
const struct call_format *call_format_detect(const char *template_source);

/* The format that is asked of a model whose template teaches none. It is Qwen's JSON, which many
 * models have seen in training. */
const struct call_format *call_format_generic(void);
