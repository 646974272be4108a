/* Gets the dashboard its address. At boot the network may not be up, or the port not free yet, and
 * leases must not wait for that: it tries again each second. */
#pragma once

#include "brokerd/background.h"
#include "common/http/listener.h"

struct binder {
    sd_event *loop;
    const char *address; /* borrowed */
    /* Takes over the listener's descriptor. After a failure the binder goes on trying. */
    int (*on_bound)(void *userdata, const struct http_listener *listener, struct error *error);
    void *userdata;

    struct background *thread; /* made for the first retry, since a name lookup can block */
    sd_event_source *timer;
    struct error last_error;
};

/* Fill in the first four members. It may call on_bound() at once. */
int binder_start(struct binder *binder);
void binder_done(struct binder *binder);
