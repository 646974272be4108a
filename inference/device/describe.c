#include "inference/device/describe.h"

#include "common/text.h"
#include "inference/device/call.h"
#include "inference/device/code.h"
#include "inference/device/environment.h"

static struct memory_placement place(const struct device_info *info, enum memory_use use) {
    return memory_place(info->attributes, info->alloc, use, 1);
}

const char *device_allocation_call(const struct device_info *info, enum memory_use use) {
    static const char *const names[][MEMORY_FROM_HOST + 1] = {
        [DEVICE_HIP] = {"hipMalloc", "hipMallocManaged", "hipHostMalloc"},
        [DEVICE_CUDA] = {"cuMemAlloc", NULL, "cuMemHostAlloc"},
    };

    return names[info->kind][place(info, use).source];
}

char *device_summary(const struct device *device) {
    _cleanup_buffer_ struct buffer out = {0}, overrides = {0};
    const struct device_info *info;

    if (!device)
        return strdup("the CPU");

    info = &device->info;
    buffer_printf(&out, "%s (%s, %s", info->name, device->runtime->label, info->target);
    environment_list_overrides(&overrides);
    if (info->kind == DEVICE_HIP && overrides.size > 0)
        buffer_printf(&out, " by%s", buffer_string(&overrides));
    buffer_printf(&out, ", %s, %s)", info->address, FORMAT_BYTES(info->memory_bytes));
    if (info->kind == DEVICE_HIP)
        buffer_printf(&out, "; integrated %d, managed %d, concurrent %d, pageable %d",
                      info->attributes.integrated, info->attributes.managed_memory,
                      info->attributes.concurrent_managed_access,
                      info->attributes.pageable_memory_access);
    buffer_printf(&out, "; alloc %s, weights from %s; built for %s",
                  alloc_mode_to_string(info->alloc), device_allocation_call(info, MEMORY_RESIDENT),
                  code_targets(info->kind));
    return buffer_take(&out);
}

static void describe_targets(cJSON *json, enum device_kind kind) {
    cJSON *array = json_set_array(json, device_kind_to_string(kind));

    for (const char *rest = code_targets(kind); *rest; rest += strspn(rest, " ")) {
        char target[32];
        int length = (int)strcspn(rest, " ");

        (void)snprintf(target, sizeof(target), "%.*s", length, rest);
        json_set_string(array, NULL, target);
        rest += length;
    }
}

static void describe_buffers(cJSON *json, const struct device_info *info) {
    static const char *const use_names[] = {
        [MEMORY_SHARED] = "shared",
        [MEMORY_RESIDENT] = "weights",
        [MEMORY_STAGING] = "staging",
    };

    for (enum memory_use use = 0; use < ELEMENTSOF(use_names); use++) {
        cJSON *entry = json_set_object(json, use_names[use]);

        json_set_string(entry, "call", device_allocation_call(info, use));
        json_set_bool(entry, "unified", place(info, use).unified);
    }
}

/* HIP reports 6.2.41134 as 60241134, and CUDA reports 12.4 as 12040. */
static void describe_version(cJSON *json, const struct device_info *info) {
    int version = info->runtime_version;
    char text[32];

    if (info->kind == DEVICE_HIP)
        (void)snprintf(text, sizeof(text), "%d.%d", version / 10000000, version / 100000 % 100);
    else
        (void)snprintf(text, sizeof(text), "%d.%d", version / 1000, version / 10 % 100);
    json_set_string(json, "runtime_version", text);
}

static void describe_overrides(cJSON *json) {
    _cleanup_buffer_ struct buffer overrides = {0};

    json_set_string(json, "arch_override", getenv(GFX_OVERRIDE_VARIABLE));
    environment_list_overrides(&overrides);
    if (overrides.size > 0)
        json_set_string(json, "overrides", buffer_string(&overrides) + 1);
}

static void describe_gpu(cJSON *json, const struct device_info *info) {
    json_set_string(json, "vendor", info->vendor);
    json_set_string(json, "name", info->name);
    json_set_string(json, "arch", info->target);
    if (info->kind == DEVICE_HIP)
        describe_overrides(json);
    json_set_string(json, "addr", info->address);
    describe_version(json, info);
    json_set_int(json, "units", info->n_units);
    json_set_u64(json, "memory", info->memory_bytes);

    if (info->kind == DEVICE_HIP) {
        cJSON *attributes = json_set_object(json, "attributes");

        json_set_bool(attributes, "integrated", info->attributes.integrated);
        json_set_bool(attributes, "managed_memory", info->attributes.managed_memory);
        json_set_bool(attributes, "concurrent_managed_access",
                      info->attributes.concurrent_managed_access);
        json_set_bool(attributes, "pageable_memory_access",
                      info->attributes.pageable_memory_access);
    }
    json_set_string(json, "alloc", alloc_mode_to_string(info->alloc));
    describe_buffers(json_set_object(json, "buffers"), info);
}

cJSON *device_describe(const struct device *device) {
    cJSON *json = cJSON_CreateObject(), *targets;
    struct memory_limit limit;

    json_set_string(json, "device", device_kind_to_string(device ? device->info.kind : DEVICE_CPU));
    if (device)
        describe_gpu(json, &device->info);

    if (memory_limit_resolve(device ? &device->info : NULL, &limit, NULL) >= 0) {
        json_set_u64(json, "memory_limit", limit.bytes);
        json_set_string(json, "memory_limit_from", limit.origin);
    }

    targets = json_set_object(json, "targets");
    describe_targets(targets, DEVICE_HIP);
    describe_targets(targets, DEVICE_CUDA);
    return json;
}
