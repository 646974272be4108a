/* Where the HTTP side gets what it shows. */
#pragma once

#include "common/json.h"

/* Both return a new object. */
struct web_source {
    cJSON *(*status)(void *userdata);
    /* The oldest event still kept whose number is above `seq`, or NULL. */
    cJSON *(*event_after)(void *userdata, uint64_t seq);
    void *userdata;
};
