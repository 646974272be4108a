/* The checks of `berthctl doctor`, in the order in which they run. Each adds its own findings. */
#pragma once

#include "cli/doctor/child.h"
#include "cli/doctor/findings.h"
#include "common/text.h"
#include "probe/discover.h"
#include "probe/reader.h"

/* The size of a trial allocation. It is large enough to stand out from a desktop's own use of
 * memory, and small enough for any carve-out. */
#define TRIAL_BYTES (128 * MIB)
#define TRIAL_MIB_TEXT "128"

struct doctor {
    struct findings findings;
    struct probe probe;
    char *berthd, *berthctl, *worker; /* paths */
    const char *model;                /* may be NULL */
    bool quick;
};

/* The card being checked. Meanwhile the doctor's environment has that card's device filters. */
struct doctor_target {
    struct doctor *doctor;
    struct findings *findings;
    const struct card *card;
    struct card_reader *reader;
    const char *device; /* for the worker's --device */
    cJSON *info;        /* from `berth-worker info`; NULL if the worker cannot use the card */
    bool leased;        /* a broker that was already running schedules the card */
};

/* The card's row in a broker's status, or NULL. */
static inline const cJSON *status_find_card(const cJSON *status, const struct card *card) {
    const cJSON *row;

    cJSON_ArrayForEach(row, json_get(status, "gpus"))
        if (streq(json_get_string(row, "addr", ""), card->address))
            return row;
    return NULL;
}

/* host.c */
void check_system(struct doctor *doctor);
void check_device_nodes(struct doctor *doctor, const struct card_list *cards);
/* False if the card cannot be read. */
bool check_card(const struct doctor_target *target);
/* Says whether the release rule is exact on the card. `status` is that of a broker which schedules
 * it, because what is in doubt depends on which processes that broker can read. */
void check_release_rule(const struct doctor_target *target, const cJSON *status);

/* worker.c */
void check_runtime(struct doctor_target *target);
void check_kernels(const struct doctor_target *target);
void check_speed(const struct doctor_target *target);

/* counters.c */
enum counter {
    COUNTER_VRAM,
    COUNTER_GTT,
    COUNTER_PINNED,
    COUNTER_PROCESS,
    N_COUNTERS,
};

struct counters {
    uint64_t bytes[N_COUNTERS]; /* each may be BYTES_UNKNOWN */
};

/* `pid` is the process whose RAM to read, or 0. */
struct counters counters_read(const struct doctor_target *target, pid_t pid);
/* Whether none is above `before` by more than a fraction of a trial's size. */
bool counters_are_back(struct counters before, struct counters now);
/* `idle` is from before any worker ran. */
void check_allocations(const struct doctor_target *target, struct counters idle);

/* brokers.c */
struct private_broker {
    struct subprocess keeper; /* stops it and removes its folder, however the doctor ends */
    char socket[128];
};

/* `floor_mib` may be NULL. Either way, pass the keeper to child_done(). */
int private_broker_start(const struct doctor_target *target, const char *floor_mib,
                         struct private_broker *broker, struct error *error);
void check_handoff(const struct doctor_target *target);
void check_floor(const struct doctor_target *target);
