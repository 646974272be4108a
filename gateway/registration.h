/* The gateway's own connection to the broker, apart from any lease. Over it the gateway's models
 * get into the status, and `berthctl stop` reaches a gateway that has none loaded.
 *
 * Call registration_process() when `connection.wire.fd` is readable or registration_deadline() has
 * passed. */
#pragma once

#include "client/broker/connection.h"
#include "gateway/upstream/upstreams.h"

struct registration {
    struct broker_connection connection;
    char *socket_path;
    cJSON *request;
    usec_t redial_usec;
    bool is_fresh; /* this connection has not been sent the models yet */
    bool stop_asked;
};

#define REGISTRATION_INIT \
    ((struct registration){.connection = BROKER_CONNECTION_INIT, .redial_usec = USEC_INFINITY})
void registration_done(struct registration *registration);

/* Waits a moment for the answer, and fails if the broker cannot be reached. Later it is dialled
 * again for as long as it is away. */
int registration_open(struct registration *registration, const struct lease_options *options,
                      const char *url, struct error *error);
usec_t registration_deadline(const struct registration *registration);
void registration_process(struct registration *registration);
/* Tells the broker of the models, if they have changed. */
void registration_report(struct registration *registration, struct upstreams *upstreams);
