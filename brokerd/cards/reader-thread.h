/* A thread that reads one card, so that a driver call that blocks holds up nothing else. */
#pragma once

#include "probe/discover.h"
#include "probe/reader.h"

struct reader_thread;

struct reader_thread_news {
    uint64_t stamp;         /* of the request answered, or 0 if there is no reading */
    struct reading reading; /* for reading_done() */
    bool left_driver;       /* the reading failed because the card is no longer on its driver */
    bool searched;          /* a search has ended, so a new reading may say more */
    bool stopped;           /* it has let go of the driver */
};

int reader_thread_new(const struct probe *probe, const struct card *card,
                      struct reader_thread **ret);
/* Does not wait long. A thread that is stuck in the driver is left to it. */
void reader_thread_free(struct reader_thread *thread);

/* Readable when there is news. */
int reader_thread_fd(const struct reader_thread *thread);
void reader_thread_take_news(struct reader_thread *thread, struct reader_thread_news *ret);

/* Takes over request->processes. It replaces a request that has not been started on. */
void reader_thread_request(struct reader_thread *thread, uint64_t stamp,
                           const struct read_request *request);
void reader_thread_stop(struct reader_thread *thread);
