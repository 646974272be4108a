/* The gateway's port. It stays open, with its key and its connections, while leases come and go. */
#pragma once

#include "common/api/server.h"
#include "common/random.h"

struct gateway_port {
    struct api_server *server;
    char url[96];
    char made_key[KEY_SIZE]; /* empty if the key was given */
};

/* Fills a zeroed struct. `key` is borrowed; if it is empty, one is made. */
int gateway_port_open(struct gateway_port *port, const char *address, const char *key,
                      const char *model_id, struct error *error);
/* Refuses the requests that still wait, and closes the port. */
void gateway_port_done(struct gateway_port *port);
