#include "probe/reading.h"

#include <math.h>

void reading_init(struct reading *reading) {
    *reading = (struct reading){
        .hip_pool = -1,
        .hip_limit_bytes = BYTES_UNKNOWN,
        .host = {.total_bytes = BYTES_UNKNOWN, .headroom_bytes = BYTES_UNKNOWN, .pressure = NAN},
    };
    for (enum pool pool = 0; pool < N_POOLS; pool++)
        reading->pools[pool] = (struct pool_reading){BYTES_UNKNOWN, BYTES_UNKNOWN};
    for (enum sensor sensor = 0; sensor < N_SENSORS; sensor++)
        reading->sensors[sensor] = NAN;
}

void reading_done(struct reading *reading) {
    for (size_t i = 0; i < reading->n_clients; i++)
        free(reading->clients[i].holders);
    free(reading->clients);
    free(reading->processes);
    free(reading->suspects);
    reading_init(reading);
}

const char *pool_to_string(enum pool pool) {
    return pool == POOL_VRAM ? "vram" : "gtt";
}

uint64_t client_memory_may_share(const struct client_memory *memory) {
    const uint64_t *bytes = memory->shared_unknown ? memory->resident_bytes : memory->shared_bytes;

    return bytes[POOL_VRAM] + bytes[POOL_GTT];
}

int64_t reading_baseline(const struct reading *reading, enum pool pool) {
    int64_t private_bytes = 0, shared_bytes = 0;

    if (reading->pools[pool].used_bytes == BYTES_UNKNOWN)
        return BASELINE_UNKNOWN;

    for (size_t i = 0; i < reading->n_clients; i++) {
        const struct client_memory *memory = &reading->clients[i].memory;

        private_bytes +=
            (int64_t)memory->resident_bytes[pool] - (int64_t)memory->shared_bytes[pool];
        shared_bytes = MAX(shared_bytes, (int64_t)memory->shared_bytes[pool]);
    }
    return (int64_t)reading->pools[pool].used_bytes - private_bytes - shared_bytes;
}

void process_usage_add(struct process_usage *usage, const struct client_memory *memory) {
    for (enum pool pool = 0; pool < N_POOLS; pool++) {
        uint64_t shared_bytes = MIN(memory->shared_bytes[pool], memory->resident_bytes[pool]);

        usage->private_bytes[pool] += memory->resident_bytes[pool] - shared_bytes;
        usage->shared_bytes[pool] += shared_bytes;
    }
}

bool gpu_client_is_held_by(const struct gpu_client *client, const bool *marked) {
    for (size_t i = 0; marked && i < client->n_holders; i++)
        if (marked[client->holders[i]])
            return true;
    return false;
}

bool reading_charge_outsider(const struct reading *reading, const bool *leased, size_t process,
                             struct process_usage *ret) {
    *ret = (struct process_usage){0};
    if (leased && leased[process])
        return false;

    bool listed = reading->processes[process].has_context;
    for (size_t i = 0; i < reading->n_clients; i++) {
        const struct gpu_client *client = &reading->clients[i];
        if (client->holders[0] != process || gpu_client_is_held_by(client, leased))
            continue;

        listed = true;
        process_usage_add(ret, &client->memory);
    }
    return listed;
}
