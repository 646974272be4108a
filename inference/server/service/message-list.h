/* Builds a conversation in OpenAI's form, from a dialect that has blocks or items instead. Apart
 * from a call's name, nothing is copied, so the rest must outlive the list. */
#pragma once

#include "common/json.h"

/* Appends a message with no content yet. */
cJSON *message_list_add(cJSON *messages, const char *role);
/* The last message if it is the assistant's, and else a new one of the assistant's. */
cJSON *message_list_assistant(cJSON *messages);

/* Appends a part of this type. Its text may be NULL, which messages_normalize() refuses. */
void message_add_part(cJSON *message, const char *type, const char *text);
/* `arguments` is an object, or a string of JSON. It and `id` may be NULL. */
void message_add_call(cJSON *message, const char *id, const char *name, const cJSON *arguments);
/* Stands in for an image in a tool's result, and adds that to `ignored`. An agent resends the
 * result with every later request, so a refusal would end its session. */
void message_add_unseen_image(cJSON *message, cJSON *ignored);
