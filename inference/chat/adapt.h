/* Reshapes a conversation into one that the model's template can render. Each change depends only
 * on a message and those before it, so a conversation that grows keeps the start of its prompt. */
#pragma once

#include "inference/chat/calls/formats.h"
#include "inference/chat/thoughts.h"

/* What a template does with messages that not every template takes. */
struct template_traits {
    const struct thought_format *thoughts;
    const struct call_format *calls; /* NULL if it shows no tools in a format that is known */
    bool takes_system;               /* as the first message */
    bool takes_later_system;         /* anywhere, and leaves it in its place */
    bool takes_repeated_user;        /* two user messages in a row */
};

/* Changes a list from messages_normalize(). If traits->calls is NULL, calls and results become
 * text, and the system message describes `tools`, which may be NULL. Returns 0 or -ENOMEM. */
int messages_adapt(cJSON *messages, const struct template_traits *traits, const cJSON *tools);
