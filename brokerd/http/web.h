/* berthd's read-only HTTP side: the dashboard, status, events, health and metrics. It sees the
 * broker only through the JSON that socket clients get. */
#pragma once

#include <systemd/sd-event.h>

#include "brokerd/config/config.h"
#include "brokerd/http/source.h"

struct web;

/* Listens on config->http_address, and keeps trying if that cannot be bound yet. `config` must
 * outlive the server. Errors are logged. */
int web_new(sd_event *loop, const struct config *config, struct web_source source,
            struct web **ret);

/* The rest do nothing with a NULL server. */
void web_free(struct web *web);
/* Takes over the token. On failure the old one stays. */
int web_set_token(struct web *web, char *token);
/* Only marks work for later, so it costs a grant nothing. */
void web_event_added(struct web *web);
/* Takes a history record into the metrics. */
void web_lease_finished(struct web *web, const cJSON *record);
