/* The worker's end of its channel to the broker: see berth-protocol(7). Any thread may send. */
#pragma once

#include <pthread.h>

#include "common/model-files.h"
#include "common/protocol.h"
#include "inference/device/device.h"
#include "inference/model/model.h"

struct channel {
    struct wire wire;
    pthread_mutex_t lock;
    usec_t next_progress_usec;
    cJSON *start;
};

#define CHANNEL_INIT(fd) \
    ((struct channel){.wire = WIRE_INIT(fd), .lock = PTHREAD_MUTEX_INITIALIZER})
void channel_done(struct channel *channel);

/* The `start` message. Its strings belong to the channel. */
struct assignment {
    const char *lease, *key;
    const cJSON *environment; /* may be NULL */
    int port;                 /* 0 for any */
    const char *model;        /* a name to show; NULL if there are no files */
    struct model_files files;
    int cache_fd; /* if cache_file_bytes is not 0, a file to save that much of the KV cache in */
    uint64_t cache_file_bytes;
    int context_length, n_parallel;
    enum kv_cache kv_cache;
    struct device_options device;
    enum speculation speculation;
};

/* Greets the broker and fills a zeroed struct. */
int channel_receive_assignment(struct channel *channel, struct assignment *assignment,
                               struct error *error);

/* These fail once the broker is gone. */
int channel_send_progress(struct channel *channel, uint64_t done_bytes, uint64_t total_bytes);
int channel_send_notice(struct channel *channel, const char *text);
int channel_send_managed(struct channel *channel);
int channel_send_ready(struct channel *channel, const char *url, const char *device);
int channel_send_failure(struct channel *channel, enum worker_failure failure, const char *reason);

/* From now on a crash sends `crashed` on standard input before it ends the process. A broker that
 * is not the worker's parent has no other way to tell a crash from a kill. */
void channel_report_crashes(void);
