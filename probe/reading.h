/* One look at one card and its host. Plain data with no system calls behind it.
 *
 * Any figure in bytes can be BYTES_UNKNOWN unless its comment says otherwise. */
#pragma once

#include "common/error.h"
#include "common/process.h"
#include "common/units.h"
#include "probe/host-reading.h"

enum pool {
    POOL_VRAM, /* on an APU, the firmware's carve-out */
    POOL_GTT,  /* a ceiling on host RAM; NVIDIA has none, so its figures are unknown there */
    N_POOLS,
};

struct pool_reading {
    uint64_t total_bytes;
    uint64_t used_bytes; /* can pass the total */
};

/* A live process that holds a client of the card, or has a compute context open. */
struct gpu_process {
    struct process_id id;
    char name[16];       /* the process chooses it: any bytes */
    uint64_t host_bytes; /* anonymous and shared RSS, which is where managed memory shows */
    bool has_context;    /* on KFD's list, or on NVML's */
    bool unobserved;     /* its descriptors cannot be read now */
};

enum client_source {
    CLIENT_OBSERVED,
    CLIENT_REMEMBERED, /* every holder is unobserved; this is what it was last seen to hold */
    CLIENT_FROM_KFD,   /* KFD's count, for a process whose own clients were never seen */
};

/* What the driver says that one client holds. These figures are never unknown. */
struct client_memory {
    uint64_t resident_bytes[N_POOLS]; /* by the pool that the buffers are in */
    /* Bytes that other clients may count too. Since Linux 6.14 they are filed by the pool that the
     * buffers prefer, so this can be more than is resident. */
    uint64_t shared_bytes[N_POOLS];
    int64_t displaced_bytes[N_POOLS]; /* resident bytes less the bytes that prefer the pool */
    bool shared_unknown;              /* before Linux 6.9, any of its bytes may be shared */
};

/* One open DRM file, however many descriptors and processes share it; on NVIDIA, one process. */
struct gpu_client {
    uint64_t id; /* the same from one reading to the next */
    enum client_source source;
    struct client_memory memory;
    size_t *holders;  /* indices into the reading's processes; the likeliest real user is first */
    size_t n_holders; /* at least 1 */
};

/* For show only. NAN is unknown. */
enum sensor {
    SENSOR_LOAD_PERCENT,
    SENSOR_TEMPERATURE_CELSIUS,
    SENSOR_POWER_WATTS,
    SENSOR_CORE_CLOCK_MHZ,
    SENSOR_MEMORY_CLOCK_MHZ,
    N_SENSORS,
};

struct reading {
    usec_t began_usec; /* CLOCK_MONOTONIC, taken before the first file was opened */

    /* 0 or a negative errno. After a failure only began_usec and the host are known. Otherwise
     * VRAM's figures are known, and on an APU so are GTT's. */
    int result;
    struct error error;

    struct pool_reading pools[N_POOLS];
    bool stable;   /* the counters were the same before and after the clients were read */
    bool searched; /* no bytes have turned up that a finished search of /proc did not look for */
    bool suspended;

    int hip_pool; /* the enum pool that hipMalloc uses, or -1 */
    uint64_t hip_limit_bytes;

    struct gpu_process *processes;
    size_t n_processes;
    struct gpu_client *clients;
    size_t n_clients;
    /* Unreadable at the last search, and never seen on the card: they may hold anything. */
    struct process_id *suspects;
    size_t n_suspects;

    bool has_screen;         /* a connector is enabled */
    pid_t hidden_compositor; /* an unreadable process that may draw that screen, or 0 */

    double sensors[N_SENSORS];
    struct host_reading host;
};

struct read_request {
    const struct process_id *processes; /* look through these now: the members of leases */
    size_t n_processes;
    bool sensors; /* refresh them; they can be slow, so not during a handoff */
    bool search;  /* start a search even if nothing calls for one, as before giving up on memory */
};

/* A reading in which everything is unknown. */
void reading_init(struct reading *reading);
void reading_done(struct reading *reading);

const char *pool_to_string(enum pool pool); /* "vram", "gtt" */

/* How many of the client's bytes, in both pools, other clients may count too. */
uint64_t client_memory_may_share(const struct client_memory *memory);

/* The pool's used bytes, less every client's private bytes and the shared bytes of the client that
 * shares most. It can be negative, because shared bytes may be filed under the other pool. */
#define BASELINE_UNKNOWN INT64_MAX
int64_t reading_baseline(const struct reading *reading, enum pool pool);

/* A baseline as users see it: never negative, and BYTES_UNKNOWN if it is unknown. */
static inline uint64_t baseline_to_bytes(int64_t baseline) {
    return baseline == BASELINE_UNKNOWN ? BYTES_UNKNOWN : (uint64_t)MAX(baseline, 0);
}

/* `marked` has a flag for each of the reading's processes; NULL marks none. */
bool gpu_client_is_held_by(const struct gpu_client *client, const bool *marked);

/* What a process outside every lease is charged with: the clients whose likeliest user it is, less
 * those that a `leased` process also holds. So no client is charged twice. */
struct process_usage {
    uint64_t private_bytes[N_POOLS];
    uint64_t shared_bytes[N_POOLS];
};

void process_usage_add(struct process_usage *usage, const struct client_memory *memory);

/* False if the process is leased, or only has a copy of a descriptor charged to someone else. */
bool reading_charge_outsider(const struct reading *reading, const bool *leased, size_t process,
                             struct process_usage *ret);
