/* Work that can block, done on a thread so that the event loop never waits for it. */
#pragma once

#include <systemd/sd-event.h>

#include "common/list.h"

struct background_job;

struct background_job_type {
    void (*run)(struct background_job *job);    /* on the thread: it may touch only the job */
    void (*finish)(struct background_job *job); /* on the loop, afterwards; may be NULL */
    void (*free)(struct background_job *job);
};

/* A member of the struct that holds the job's data. */
struct background_job {
    const struct background_job_type *type;
    struct list link;
};

enum background_order {
    BACKGROUND_STRICT,  /* jobs run one after another, whatever happens */
    BACKGROUND_RELAXED, /* the same, but a new thread takes over from one that seems to hang */
};

struct background;

int background_new(sd_event *loop, enum background_order order, struct background **ret);
/* Gives the queued jobs a second to run, and frees them without finishing them. */
struct background *background_free(struct background *background);

/* Takes over the job. */
void background_submit(struct background *background, struct background_job *job,
                       const struct background_job_type *type);
