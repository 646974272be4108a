/* All of a gateway's upstreams: one for each entry of its catalog. */
#pragma once

#include "gateway/upstream/upstream.h"

/* Set `settings` and the catalog's sources, and zero the rest. It must not move afterwards. */
struct upstreams {
    struct upstream_settings settings;
    struct catalog catalog;

    struct list all; /* struct upstream, in the catalog's order */
    size_t count;
    usec_t room_usec; /* when to look again whether one must make room */
    bool changed;     /* one has gone since the broker was last told */
    bool stopping;
};

/* Reads the catalog, for the first time or again. After an error nothing has changed. */
int upstreams_read(struct upstreams *upstreams, struct error *error);
/* Looks for files that have come or gone. */
void upstreams_rescan(struct upstreams *upstreams);
void upstreams_done(struct upstreams *upstreams);

/* The upstream that a client means, or NULL. `name` may be NULL. */
struct upstream *upstreams_find(const struct upstreams *upstreams, const char *name);
/* The only model's, or NULL if the gateway has a catalog. */
struct upstream *upstreams_only(const struct upstreams *upstreams);

/* Has all of them leave, and load nothing more. `at_once` cuts off the replies under way. */
void upstreams_stop(struct upstreams *upstreams, bool at_once);
bool upstreams_are_unloaded(const struct upstreams *upstreams);

/* As upstream_step(), for all. */
bool upstreams_step(struct upstreams *upstreams);
