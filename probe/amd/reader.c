#include "probe/amd/reader.h"

#include "common/text.h"
#include "probe/amd/identify.h"
#include "probe/amd/known-clients.h"
#include "probe/amd/search.h"
#include "probe/amd/sensors.h"
#include "probe/amd/walk.h"
#include "probe/sys/pci.h"
#include "probe/sys/sysroot.h"

#define PCI_VENDOR_AMD 0x1002

/* The longest that one slice of a search runs, and so the longest that it delays a reading. */
#define SEARCH_SLICE_USEC 200
/* Counters that move through this many tries are reported as they are, marked unstable. */
#define TRIES_MAX 3
/* On older kernels, reading a sensor restarts the 5 s after which an idle card goes to sleep. */
#define IDLE_SENSOR_INTERVAL_USEC (20 * USEC_PER_SEC)

struct amd_reader {
    struct card_reader base;
    struct pci_device device; /* its address is empty until the card has been found */
    struct known_clients known;
    struct search_plan plan;
    struct walk walk;
    bool has_screen;
    struct background_call *sensor_query;
};

static struct amd_reader *amd_reader(const struct card_reader *base) {
    return CONTAINER_OF(base, struct amd_reader, base);
}

static void amd_reader_done(struct card_reader *base) {
    background_call_free(amd_reader(base)->sensor_query);
    walk_done(&amd_reader(base)->walk);
    known_clients_done(&amd_reader(base)->known);
}

/* Only a discrete card's GTT may be unknown, since no release depends on it. */
static int read_counters(const struct amd_reader *reader, const char *kind,
                         uint64_t ret_bytes[static N_POOLS], struct error *error) {
    for (enum pool pool = 0; pool < N_POOLS; pool++) {
        char name[32];

        (void)snprintf(name, sizeof(name), "mem_info_%s_%s", pool_to_string(pool), kind);
        int r = read_u64_in(reader->device.path, name, &ret_bytes[pool]);
        if (r >= 0 && ret_bytes[pool] <= FDINFO_BYTES_MAX)
            continue;
        if (pool == POOL_VRAM || reader->base.card.apu)
            return error_set(error, r < 0 ? r : -ERANGE, "cannot read %s/%s: %m",
                             reader->device.path, name);
        ret_bytes[pool] = BYTES_UNKNOWN;
    }
    return 0;
}

static int read_memory(struct amd_reader *reader, const struct read_request *request,
                       struct reading *reading, struct error *error) {
    uint64_t total[N_POOLS], before[N_POOLS], after[N_POOLS];

    int r = read_counters(reader, "total", total, error);
    if (r >= 0)
        r = read_counters(reader, "used", after, error);
    for (int tries = 0; r >= 0 && !reading->stable && tries < TRIES_MAX; tries++) {
        memcpy(before, after, sizeof(before));
        if (known_clients_update(&reader->known, request) < 0)
            return error_oom(error);
        r = read_counters(reader, "used", after, error);
        reading->stable = memcmp(before, after, sizeof(before)) == 0;
    }
    for (enum pool pool = 0; r >= 0 && pool < N_POOLS; pool++)
        reading->pools[pool] = (struct pool_reading){total[pool], after[pool]};
    return r;
}

/* The kernel picks one pool for hipMalloc at boot, by rules that differ between versions. KFD's
 * memory bank gives the choice away: it has the size of that pool. */
static void find_hip_pool(const struct card *card, struct reading *reading) {
    uint64_t bank_bytes = card->kfd_bank_bytes;

    if (bank_bytes == BYTES_UNKNOWN)
        return;
    reading->hip_pool =
        !card->apu || bank_bytes == reading->pools[POOL_VRAM].total_bytes ? POOL_VRAM : POOL_GTT;
    reading->hip_limit_bytes = MIN(bank_bytes, reading->pools[reading->hip_pool].total_bytes);
}

static bool is_trying_to_sleep(const struct card_reader *base, const char *path) {
    char control[8];

    return base->sensors_usec > 0 && !(base->sensors[SENSOR_LOAD_PERCENT] > 0) &&
           now_usec(CLOCK_MONOTONIC) < base->sensors_usec + IDLE_SENSOR_INTERVAL_USEC &&
           read_text_in(path, "power/control", control, sizeof(control)) >= 0 &&
           streq(control, "auto");
}

static bool amd_refresh_sensors(struct card_reader *base) {
    const char *path = amd_reader(base)->device.path;

    if (is_trying_to_sleep(base, path))
        return false;
    amd_read_sensors(&amd_reader(base)->sensor_query, path, base->sensors);
    return true;
}

static int amd_read(struct card_reader *base, const struct read_request *request,
                    struct reading *reading, struct error *error) {
    struct amd_reader *reader = amd_reader(base);

    reader->known.sysroot = &base->probe.sysroot;
    reader->known.card = &base->card;
    if (isempty(reader->device.address) &&
        pci_find(&base->probe.sysroot, base->card.address, &reader->device) < 0) {
        reader->device = (struct pci_device){0};
        return error_set(error, ENODEV, "%s has left the bus", base->card.address);
    }

    int r = read_memory(reader, request, reading, error);
    if (r < 0)
        return r;
    find_hip_pool(&base->card, reading);
    /* The connectors are a dozen files, which a handoff should not wait for. */
    if (request->sensors || !reader->plan.ever_finished)
        reader->has_screen = display_is_enabled(reader->device.path);
    reading->has_screen = reader->has_screen;
    if (known_clients_report(&reader->known, reading) < 0)
        return error_oom(error);

    /* Skip an unstable reading: its figures would start searches that can find nothing. */
    if (reading->stable || request->search || !reader->plan.ever_finished)
        search_plan_observe(&reader->plan, unexplained_in(reading), request->search,
                            reading->began_usec);
    if (!reader->plan.running)
        walk_done(&reader->walk);
    reading->searched = reader->plan.covered;
    reading->suspended = pci_is_suspended(reader->device.path);
    return 0;
}

static bool amd_search_due(const struct card_reader *base) {
    return amd_reader(base)->plan.due;
}

static bool amd_search(struct card_reader *base) {
    struct amd_reader *reader = amd_reader(base);
    usec_t deadline_usec = now_usec(CLOCK_MONOTONIC) + SEARCH_SLICE_USEC;
    size_t n_known = reader->known.n_entries;

    if (!reader->plan.running) {
        search_plan_started(&reader->plan);
        walk_start(&reader->walk, &base->probe.sysroot);
    }
    for (pid_t pid; (pid = walk_step(&reader->walk)) >= 0;) {
        if (pid > 0)
            (void)known_clients_examine(&reader->known, pid);
        /* After finding a client, ask for a reading. If that client explains all the bytes, the
         * reading ends the search. */
        if (now_usec(CLOCK_MONOTONIC) >= deadline_usec)
            return reader->plan.ever_finished && reader->known.n_entries > n_known;
    }
    walk_done(&reader->walk);
    search_plan_finished(&reader->plan);
    return true;
}

const struct vendor_ops amd_ops = {
    .pci_vendor_id = PCI_VENDOR_AMD,
    .driver = "amdgpu",
    .identify = amd_identify,
    .reader_size = sizeof(struct amd_reader),
    .reader_done = amd_reader_done,
    .read = amd_read,
    .read_sensors = amd_refresh_sensors,
    .search_due = amd_search_due,
    .search = amd_search,
};
