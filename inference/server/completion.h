/* What a chat completion and a text completion have in common: generating, and the envelope of the
 * reply or of each streamed chunk. */
#pragma once

#include "common/random.h"
#include "inference/scheduler/generation.h"
#include "inference/server/openai/options.h"

struct completion {
    struct service *service;
    struct api_request *request;
    const char *object; /* the reply's or the chunks' type */
    struct settings settings;
    struct tokens prompt;

    char id[KEY_SIZE];
    time_t created;
    struct generation_result result;
};

/* Reads the settings, once `service` and `request` are set. */
int completion_begin(struct completion *completion, const char *id_prefix);
void completion_done(struct completion *completion);

/* Continues the prompt. The arguments are those of a struct generation_options. */
int completion_generate(struct completion *completion, const char *const *markers,
                        int (*on_text)(const char *text, void *userdata), void *userdata);

/* Streams a chunk whose one choice has this member. Takes the item. */
int completion_stream(struct completion *completion, const char *key, cJSON *item);
/* Sends the reply, or ends the stream. `reason` is why the model stopped, if it did by itself. */
int completion_finish(struct completion *completion, const char *key, cJSON *item,
                      const char *reason);

/* The prefix and some random digits. */
int completion_make_id(const char *prefix, char id[static KEY_SIZE]);
