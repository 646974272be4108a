/* The options that chat and text completions share. */
#pragma once

#include "inference/server/service.h"

#define STOPS_MAX 64

struct settings {
    struct sampling sampling;
    struct scored_token *biases;
    const char *stops[STOPS_MAX + 1]; /* NULL-terminated, borrowed from the request */
    int max_tokens;                   /* negative for no limit */
    bool ignore_eos, stream, include_usage;
};

/* Fills a zeroed struct. A failure other than -ENOMEM has been replied to. */
int settings_read(const struct service *service, struct api_request *request,
                  struct settings *settings);
void settings_done(struct settings *settings);
