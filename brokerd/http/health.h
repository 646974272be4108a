/* Whether anyone could get a lease, judged from the status object. A card that is not scheduled
 * never counts, for or against. */
#pragma once

#include "common/json.h"

/* Why nobody could get a lease, however long they waited for the holders. */
enum outage {
    OUTAGE_NO_CARD,    /* no scheduled card is on its driver */
    OUTAGE_NO_READING, /* the cards cannot be read */
    OUTAGE_HOST_RAM,   /* host RAM cannot be read, or is no larger than the floor */
    OUTAGE_STUCK,      /* a stuck lease blocks each card */
    OUTAGE_STATE,      /* the state cannot be saved */
    N_OUTAGES,
};

const char *outage_to_string(enum outage outage);
/* Sets each cause that holds. */
void health_find_outages(const cJSON *status, bool ret[static N_OUTAGES]);

/* An outage or an unreadable card, in words that show no data; NULL if all is well. */
const char *health_find_problem(const cJSON *status);
/* Whether a row of "gpus" is a scheduled card that cannot be read. */
bool health_card_has_failed(const cJSON *gpu);
