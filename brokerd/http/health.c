#include "brokerd/http/health.h"

#include "common/text.h"

static const struct {
    const char *name, *words;
} outages[N_OUTAGES] = {
    [OUTAGE_NO_CARD] = {"no_card", "there is no card to schedule"},
    [OUTAGE_NO_READING] = {"no_reading", "a card cannot be read"},
    [OUTAGE_HOST_RAM] = {"host_ram", "host RAM cannot be read, or is under the headroom floor"},
    [OUTAGE_STUCK] = {"stuck", "a stuck lease blocks the card"},
    [OUTAGE_STATE] = {"state", "state cannot be saved or read"},
};

const char *outage_to_string(enum outage outage) {
    return outages[outage].name;
}

bool health_card_has_failed(const cJSON *gpu) {
    return json_get_bool(gpu, "scheduled") && json_get(gpu, "probe_error");
}

static bool host_can_admit(const cJSON *host) {
    return json_get_u64(host, "ram_available", UINT64_MAX) != UINT64_MAX &&
           json_get_u64(host, "ram_machine_total", json_get_u64(host, "ram_total", UINT64_MAX)) >
               json_get_u64(host, "ram_floor", 0);
}

static bool has_stuck_lease(const cJSON *status, const cJSON *gpu) {
    const cJSON *lease;

    cJSON_ArrayForEach(lease, json_get(status, "leases"))
        if (streq(json_get_string(lease, "state", ""), "stuck") &&
            streq(json_get_string(lease, "card", ""), json_get_string(gpu, "card", "")))
            return true;
    return false;
}

/* N_OUTAGES if nothing is wrong with the card. */
static enum outage judge_card(const cJSON *status, const cJSON *gpu) {
    if (health_card_has_failed(gpu))
        return OUTAGE_NO_READING;
    if (!cJSON_IsFalse(json_get(gpu, "apu")) && !host_can_admit(json_get(status, "host")))
        return OUTAGE_HOST_RAM;
    return has_stuck_lease(status, gpu) ? OUTAGE_STUCK : N_OUTAGES;
}

void health_find_outages(const cJSON *status, bool ret[static N_OUTAGES]) {
    bool seen[N_OUTAGES + 1] = {[OUTAGE_NO_CARD] = true};
    const cJSON *gpu;

    cJSON_ArrayForEach(gpu, json_get(status, "gpus"))
        if (json_get_bool(gpu, "scheduled") &&
            streq(json_get_string(gpu, "state", ""), "present")) {
            seen[OUTAGE_NO_CARD] = false;
            seen[judge_card(status, gpu)] = true;
        }

    bool any_card_is_well = seen[N_OUTAGES];
    for (enum outage outage = 0; outage < N_OUTAGES; outage++)
        ret[outage] = seen[outage] && !any_card_is_well;
    ret[OUTAGE_STATE] = json_get(status, "state_error");
}

const char *health_find_problem(const cJSON *status) {
    bool found[N_OUTAGES];
    const cJSON *gpu;

    health_find_outages(status, found);
    cJSON_ArrayForEach(gpu, json_get(status, "gpus"))
        found[OUTAGE_NO_READING] |= health_card_has_failed(gpu);

    for (enum outage outage = 0; outage < N_OUTAGES; outage++)
        if (found[outage])
            return outages[outage].words;
    return NULL;
}
