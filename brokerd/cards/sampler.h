/* A thread that reads one card, so that a driver call that blocks holds up nothing else. */
#pragma once

#include "probe/reader.h"

struct sampler;

struct sampler_news {
    uint64_t stamp;         /* of the request answered, or 0 if there is no reading */
    struct reading reading; /* for reading_done() */
    bool searched;          /* a search has ended, so a new reading may say more */
    bool stopped;           /* it has let go of the driver */
};

int sampler_new(const struct probe *probe, const struct card *card, struct sampler **ret);
/* Does not wait long. A thread that is stuck in the driver is left to it. */
void sampler_free(struct sampler *sampler);

/* Readable when there is news. */
int sampler_fd(const struct sampler *sampler);
void sampler_take_news(struct sampler *sampler, struct sampler_news *ret);

/* Takes over request->processes. It replaces a request that has not been started on. */
void sampler_request(struct sampler *sampler, uint64_t stamp, const struct read_request *request);
void sampler_stop(struct sampler *sampler);
