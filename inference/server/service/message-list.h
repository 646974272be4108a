/* Builds a conversation in OpenAI's form, from a dialect that has blocks or items instead. Strings
 * and arguments are not copied, so they must outlive the list. */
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
