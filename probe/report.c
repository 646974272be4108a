#include "probe/report.h"

#include <math.h>

#include "common/text.h"
#include "common/version.h"

/* The protocol's mark for a sensor that could not be read. */
#define SENSOR_UNKNOWN (-1)

static void report_headroom_terms(cJSON *row, const struct headroom_terms *terms) {
    if (headroom_is_corrected(terms))
        json_set_u64(row, "ram_kernel_available", terms->available_bytes);
    if (terms->cma_bytes > 0)
        json_set_u64(row, "ram_cma", terms->cma_bytes);
    if (terms->ttm_pool_bytes > 0)
        json_set_u64(row, "ram_ttm_pool", terms->ttm_pool_bytes);
    if (terms->ttm_pool_estimated)
        json_set_bool(row, "ram_ttm_pool_estimated", true);
    if (terms->zfs_cache_bytes > 0)
        json_set_u64(row, "ram_zfs_cache", terms->zfs_cache_bytes);
}

void report_host(cJSON *status, const struct probe *probe, const struct host_reading *host) {
    json_set_int(status, "api", BERTH_API_VERSION);
    json_set_string(status, "version", BERTH_VERSION);
    json_set_string(status, "backend", gpu_backend_to_string(probe->backend));
    if (*probe->sysroot.path)
        json_set_string(status, "sysroot", probe->sysroot.path);

    cJSON *row = json_set_object(status, "host");
    json_set_u64(row, "ram_total", host->total_bytes);
    json_set_u64(row, "ram_available", host->headroom_bytes);
    json_set_double(row, "pressure", host->pressure);
    report_headroom_terms(row, &host->terms);
    if (host->virtualized) {
        json_set_bool(row, "ram_virtualized", true);
        json_set_u64(row, "ram_machine_total", host->gtt_total_bytes);
        json_set_u64(row, "ram_machine_available", host->gtt_headroom_bytes);
    }
}

void report_passthrough(cJSON *row, const struct card *card, const char *state) {
    cJSON *passthrough = json_set_object(row, "passthrough");

    json_set_string(passthrough, "state", state);
    json_set_string(passthrough, "driver", card->driver);
    json_set_string(passthrough, "addr", card->address);
}

static void report_identity(cJSON *row, const struct card *card) {
    json_set_string(row, "card", card->id);
    json_set_int(row, "index", card->index);
    json_set_string(row, "addr", card->address);
    json_set_string(row, "vendor", vendor_to_string(card->vendor));
    json_set_string(row, "name", card->name);
    json_set_string(row, "arch", card->arch);
    json_set(row, "apu", card->kind_known ? cJSON_CreateBool(card->apu) : cJSON_CreateNull());
    if (*card->uuid)
        json_set_string(row, "uuid", card->uuid);
    json_set_bool(row, "scheduled", card->scheduled);
    if (!card->scheduled)
        json_set_string(row, "reason", card->unscheduled_reason);

    json_set_string(row, "state", card_state_to_string(card->state));
    json_set_string(row, "driver", card->driver);
    if (card->state == CARD_PASSTHROUGH)
        report_passthrough(row, card, card_state_to_string(card->state));
}

static void report_memory(cJSON *row, const struct reading *reading) {
    const struct pool_reading *vram = &reading->pools[POOL_VRAM], *gtt = &reading->pools[POOL_GTT];

    json_set_u64(row, "total", vram->total_bytes);
    json_set_u64(row, "used", vram->used_bytes);
    json_set_u64(row, "free",
                 vram->used_bytes == BYTES_UNKNOWN
                     ? BYTES_UNKNOWN
                     : saturating_sub(vram->total_bytes, vram->used_bytes));
    json_set_u64(row, "gtt_total", gtt->total_bytes);
    json_set_u64(row, "gtt_used", gtt->used_bytes);
    json_set(row, "hip_pool",
             reading->hip_pool < 0 ? cJSON_CreateNull()
                                   : cJSON_CreateString(pool_to_string(reading->hip_pool)));
    json_set_u64(row, "hip_limit", reading->hip_limit_bytes);
}

static void report_sensors(cJSON *row, const struct reading *reading) {
    static const char *const keys[N_SENSORS] = {
        [SENSOR_LOAD_PERCENT] = "util_pct",
        [SENSOR_TEMPERATURE_CELSIUS] = "temp_c",
        [SENSOR_POWER_WATTS] = "power_w",
        [SENSOR_CORE_CLOCK_MHZ] = "clock_sm_mhz",
        [SENSOR_MEMORY_CLOCK_MHZ] = "clock_mem_mhz",
    };

    json_set_bool(row, "suspended", reading->suspended);
    for (enum sensor sensor = 0; sensor < N_SENSORS; sensor++)
        json_set_double(row, keys[sensor],
                        isnan(reading->sensors[sensor]) ? SENSOR_UNKNOWN
                                                        : reading->sensors[sensor]);
}

static void report_unobserved(cJSON *row, const struct reading *reading) {
    cJSON *pids = json_set_array(row, "unobserved_pids");

    for (size_t i = 0; i < reading->n_processes; i++)
        if (reading->processes[i].unobserved)
            json_set_int(pids, NULL, reading->processes[i].id.pid);
    for (size_t i = 0; i < reading->n_suspects; i++)
        json_set_int(pids, NULL, reading->suspects[i].pid);
}

/* What keeps the release rule from being exact on this card, or NULL. */
static const char *find_doubt_cause(const struct reading *reading) {
    if (reading->hidden_compositor)
        return "unreadable_compositor";

    for (size_t i = 0; i < reading->n_clients; i++) {
        const struct client_memory *memory = &reading->clients[i].memory;

        if (client_memory_may_share(memory) > 0 && !memory->shared_unknown)
            return "shared_buffers";
        if (client_memory_may_share(memory) > 0 && (reading->has_screen || reading->n_clients > 1))
            return "old_kernel";
    }
    return NULL;
}

static void report_desktop(cJSON *row, const struct reading *reading) {
    json_set_bool(row, "screen", reading->has_screen);
    json_set_string(row, "doubt_cause", find_doubt_cause(reading));
    if (reading->hidden_compositor)
        json_set_int(row, "compositor_pid", reading->hidden_compositor);
}

cJSON *report_card(cJSON *gpus, const struct card *card, const struct reading *reading,
                   usec_t now_usec) {
    cJSON *row = json_set_object(gpus, NULL);
    struct reading unknown;

    reading_init(&unknown);
    report_identity(row, card);
    report_memory(row, reading ?: &unknown);
    report_sensors(row, reading ?: &unknown);
    report_unobserved(row, reading ?: &unknown);
    report_desktop(row, reading ?: &unknown);
    json_set_double(row, "age_seconds",
                    reading ? usec_to_seconds(saturating_sub(now_usec, reading->began_usec)) : NAN);
    if (reading && reading->result < 0)
        json_set_string(row, "probe_error", reading->error.message);
    return row;
}

cJSON *report_process(cJSON *squatters, const struct card *card, const struct gpu_process *process,
                      const struct process_usage *usage) {
    cJSON *row = json_set_object(squatters, NULL);

    json_set_string(row, "card", card->id);
    json_set_int(row, "pid", process->id.pid);
    json_set_u64(row, "pid_start", process->id.start_ticks);
    json_set_string(row, "name", process->name);
    json_set_u64(row, "used", usage->private_bytes[POOL_VRAM]);
    json_set_u64(row, "gtt_used", usage->private_bytes[POOL_GTT]);
    json_set_u64(row, "shared", usage->shared_bytes[POOL_VRAM]);
    json_set_u64(row, "gtt_shared", usage->shared_bytes[POOL_GTT]);
    json_set_u64(row, "host_used", process->host_bytes);
    json_set_bool(row, "compute", process->has_context);
    json_set_bool(row, "unobserved", process->unobserved);
    return row;
}

void report_environment(cJSON *env, const struct card *card) {
    struct card_variable variables[CARD_VARIABLES_MAX];
    size_t n_variables = card_environment(card, variables);

    for (size_t i = 0; i < n_variables; i++)
        json_set(env, variables[i].name,
                 variables[i].unset ? cJSON_CreateNull() : cJSON_CreateString(variables[i].value));
}

cJSON *report_lease_environment(cJSON *message, const char *lease_id, const struct card *card) {
    cJSON *env = json_set_object(message, "env");

    json_set_string(env, "BERTH_LEASE", lease_id);
    report_environment(env, card);
    return env;
}

static void append_item(struct buffer *list, const char *item) {
    buffer_printf(list, "%s%s", list->size > 0 ? "," : "", item);
}

static void set_variable(cJSON *env, const char *name, const struct buffer *value) {
    cJSON_DeleteItemFromObjectCaseSensitive(env, name);
    json_set(env, name, value->size > 0 ? cJSON_CreateString(value->data) : cJSON_CreateNull());
}

/* Mesa can hide all cards but one, or none, so with several Vulkan sees them all. */
static void widen_environment(cJSON *env, const struct card *const *cards, size_t n_cards) {
    _cleanup_buffer_ struct buffer rocr = {0}, hip = {0}, cuda = {0};

    for (size_t i = 0, n_hip = 0; i < n_cards; i++)
        if (cards[i]->hip_ordinal >= 0) {
            buffer_printf(&rocr, "%s%d", n_hip > 0 ? "," : "", cards[i]->hip_ordinal);
            buffer_printf(&hip, "%s%zu", n_hip > 0 ? "," : "", n_hip);
            n_hip++;
        } else if (*cards[i]->uuid)
            append_item(&cuda, cards[i]->uuid);

    if (rocr.size > 0) {
        set_variable(env, "ROCR_VISIBLE_DEVICES", &rocr);
        set_variable(env, "HIP_VISIBLE_DEVICES", &hip);
    }
    set_variable(env, "CUDA_VISIBLE_DEVICES", &cuda);
    set_variable(env, "MESA_VK_DEVICE_SELECT_FORCE_DEFAULT_DEVICE", &(struct buffer){0});
}

void report_granted_cards(cJSON *message, const char *lease_id, const struct card *const *cards,
                          size_t n_cards) {
    _cleanup_buffer_ struct buffer ids = {0}, addresses = {0}, uuids = {0};
    bool all_have_uuids = true;

    if (n_cards == 0)
        return;

    for (size_t i = 0; i < n_cards; i++) {
        append_item(&ids, cards[i]->id);
        append_item(&addresses, cards[i]->address);
        append_item(&uuids, cards[i]->uuid);
        all_have_uuids &= !isempty(cards[i]->uuid);
    }
    json_set_string(message, "card", ids.data);
    json_set_string(message, "addr", addresses.data);
    json_set_string(message, "card_uuid", all_have_uuids ? uuids.data : NULL);

    cJSON *env = report_lease_environment(message, lease_id, cards[0]);
    if (n_cards > 1)
        widen_environment(env, cards, n_cards);
}
