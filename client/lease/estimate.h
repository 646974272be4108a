/* Finds what a model's worker will take, so that the broker can count it and choose a card. This
 * asks the broker which cards there are, and then runs `berth-worker estimate` for each kind of
 * them. It also finds a bad model before anyone is drained for it. */
#pragma once

#include "client/broker/query.h"
#include "client/lease/options.h"
#include "common/subprocess.h"
#include "probe/card.h"

enum estimate_result {
    ESTIMATE_PENDING,
    ESTIMATE_DONE,
    ESTIMATE_NO_WORKER, /* as in a container that has berthctl alone */
    ESTIMATE_NO_BROKER,
    ESTIMATE_FAILED,
};

struct model_needs {
    bool known;
    uint64_t vram_bytes, gtt_bytes, process_bytes;
};

struct host_estimate {
    const struct lease_options *options;
    int epoll_fd; /* the caller's set, which holds whatever the estimate waits for */
    struct broker_query status;
    struct subprocess worker;
    cJSON *reply;        /* to the query */
    enum card_kind kind; /* that the worker is estimating */

    /* After ESTIMATE_DONE. */
    struct model_needs needs[N_CARD_KINDS];
    const char *backend; /* the only vendor that can give the device which was asked for, or NULL */
};

#define HOST_ESTIMATE_INIT   \
    ((struct host_estimate){ \
        .epoll_fd = -EBADF, .status = BROKER_QUERY_INIT, .worker = SUBPROCESS_INIT})
void host_estimate_done(struct host_estimate *estimate);

/* `error` is filled for ESTIMATE_NO_BROKER and ESTIMATE_FAILED. */
enum estimate_result host_estimate_start(struct host_estimate *estimate,
                                         const struct lease_options *options,
                                         const char *socket_path, int epoll_fd,
                                         struct error *error);
enum estimate_result host_estimate_process(struct host_estimate *estimate, struct error *error);
usec_t host_estimate_deadline(const struct host_estimate *estimate);
