/* What the files of the HTTP side share. */
#pragma once

#include "brokerd/config/config.h"
#include "brokerd/http/binder.h"
#include "brokerd/http/metrics.h"
#include "brokerd/http/source.h"
#include "brokerd/http/timeline.h"
#include "common/http/httpd.h"
#include "common/http/listener.h"
#include "common/list.h"

/* Dashboards and scrapers are few, and the broker needs its descriptors for leases. An event stream
 * never ends, so half of the connections are kept for other requests. */
#define CONNECTIONS_MAX 128
#define STREAMS_MAX (CONNECTIONS_MAX / 2)

struct web {
    const struct config *config;
    struct web_source source;

    struct httpd httpd;
    struct binder binder;
    struct MHD_Daemon *daemon;     /* NULL until the address is bound */
    struct http_listener listener; /* the daemon owns its descriptor */
    char *token;                   /* NULL if none is needed */

    sd_event_source *io_source, *run_source, *sample_source;

    struct list streams; /* struct stream; each is owned by its response */
    size_t n_streams;
    bool stopping;

    struct lease_times lease_times;
    struct timeline timeline;
};

/* routes.c: answers one request. */
enum MHD_Result routes_answer(struct web *web, struct MHD_Connection *connection,
                              const char *method, const char *path);

/* stream.c: server-sent events, from the first one after `seq`. NULL if out of memory. */
struct MHD_Response *stream_response(struct web *web, struct MHD_Connection *connection,
                                     uint64_t seq);
/* Lets each stream that was waiting look for news. With `ping`, one that has none sends a comment:
 * only a write shows that its reader has gone. */
void streams_wake(struct web *web, bool ping);
