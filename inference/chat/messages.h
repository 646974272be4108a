/* OpenAI's messages, checked and put in the form that chat templates expect. */
#pragma once

#include "common/json.h"

/* Roles become markup, since templates build markers from them; content becomes one string; a tool
 * call's arguments become an object. -EINVAL names the message that is wrong. */
int messages_normalize(const cJSON *messages, cJSON **ret, struct error *error);
