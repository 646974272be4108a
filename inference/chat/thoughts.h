/* How each family of models sets its thinking apart from its answer. */
#pragma once

#include <stdbool.h>

#define THOUGHT_MARKERS_MAX 4

/* Harmony, the format of gpt-oss, makes a reply of several messages, each with a header. */
#define HARMONY_BODY "<|message|>"
#define HARMONY_END "<|end|>"

struct thought_format {
    const char *open, *close;
    const char *markers[THOUGHT_MARKERS_MAX + 1]; /* may be control tokens; NULL ends the list */
    bool is_loose;     /* a call may end a thought, and more thoughts may follow the answer */
    bool has_channels; /* Harmony */
};

const struct thought_format *thought_format_detect(const char *template_source,
                                                   bool has_mistral_marker);

/* What the model writes to leave a thought and go on with its reply. */
static inline const char *thought_format_ending(const struct thought_format *format) {
    return format->has_channels ? HARMONY_END "<|start|>assistant" : format->close;
}
