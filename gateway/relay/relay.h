/* A relay turns an engine's reply into the client's. It writes into memory, and does no other I/O.
 */
#pragma once

#include "common/api/request.h"

struct relay;

/* Each returns 0 or a negative errno. A missing function passes that part on unchanged. */
struct relay_kind {
    /* Writes a sign of life that the client will not take for output. */
    int (*beat)(struct relay *relay, struct api_request *request);
    /* Takes one server-sent event, with the blank line that ends it. */
    int (*take_event)(struct relay *relay, struct api_request *request, const char *event,
                      size_t size);
    /* The stream of events is over. -EPIPE if it ended before the reply did. */
    int (*end_events)(struct relay *relay, struct api_request *request);
    /* Takes a reply that was not streamed. It is NULL if the request only loaded or unloaded. */
    int (*take_document)(struct relay *relay, struct api_request *request, const cJSON *document);
    /* Frees what the relay holds, but not the relay. */
    void (*done)(struct relay *relay);
};

/* A kind's own data follows this, in one allocation. */
struct relay {
    const struct relay_kind *kind;
    usec_t waited_usec; /* how long the request waited for its model */
};

struct relay *relay_new(const struct relay_kind *kind, size_t size);
void relay_free(struct relay *relay);

/* The size of the whole event that starts the text, or 0 if it has not all come. */
size_t event_size(const char *text, size_t size);
/* An event's data as JSON, for the caller to delete. NULL for a comment, or for OpenAI's [DONE]. */
cJSON *event_parse(const char *event, size_t size);

/* Gives the client an engine's error in the client's dialect. `json` may be NULL. */
int relay_error(struct api_request *request, unsigned status, const cJSON *json, const char *text);
