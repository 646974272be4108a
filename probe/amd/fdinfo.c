#include "probe/amd/fdinfo.h"

#include "common/text.h"
#include "probe/sys/fields.h"

static bool is_word(const char *text, const char *word) {
    const char *rest = startswith(text, word);
    return rest && strchr(" \t\n", *rest);
}

/* A bare number is bytes, and a key's unit can change from one read to the next. */
static uint64_t parse_bytes(const char *value) {
    static const struct {
        const char *name;
        uint64_t bytes;
    } units[] = {{"", 1}, {"kB", KIB}, {"KiB", KIB}, {"MiB", MIB}, {"GiB", GIB}};
    uint64_t number;

    if (!value || take_u64(&value, &number) < 0)
        return BYTES_UNKNOWN;
    value += strspn(value, " \t");
    for (size_t i = 0; i < ELEMENTSOF(units); i++)
        if (is_word(value, units[i].name) && number <= FDINFO_BYTES_MAX / units[i].bytes)
            return number * units[i].bytes;
    return BYTES_UNKNOWN;
}

static uint64_t find_bytes(const char *text, const char *before, enum pool pool,
                           const char *after) {
    char key[32];

    (void)snprintf(key, sizeof(key), "%s%s%s:", before, pool_to_string(pool), after);
    return parse_bytes(find_line(text, key));
}

/* Kernels have had three names for the resident bytes, tried here newest first. "drm-total-" is a
 * different figure: it counts buffers by the pool that they prefer. */
static uint64_t find_resident(const char *text, enum pool pool) {
    uint64_t bytes = find_bytes(text, "drm-resident-", pool, "");

    if (bytes == BYTES_UNKNOWN)
        bytes = find_bytes(text, "drm-memory-", pool, "");
    if (bytes == BYTES_UNKNOWN)
        bytes = find_bytes(text, "", pool, " mem");
    return bytes;
}

/* Purgeable bytes stay in: the pool's counter has them until the kernel discards them. */
static bool read_pool(const char *text, enum pool pool, struct client_memory *memory) {
    uint64_t resident = find_resident(text, pool);
    uint64_t shared = find_bytes(text, "drm-shared-", pool, "");
    uint64_t preferring = find_bytes(text, "drm-total-", pool, "");

    if (resident == BYTES_UNKNOWN)
        return false;

    memory->resident_bytes[pool] = resident;
    if (shared != BYTES_UNKNOWN)
        memory->shared_bytes[pool] = shared;
    else if (!find_line(text, "drm-resident-"))
        memory->shared_unknown = true;
    if (preferring != BYTES_UNKNOWN)
        memory->displaced_bytes[pool] = (int64_t)resident - (int64_t)preferring;
    return true;
}

static bool find_address(const char *text, char ret[static PCI_ADDRESS_SIZE]) {
    const char *value = find_line(text, "drm-pdev:") ?: find_line(text, "pdev:");
    char word[2 * PCI_ADDRESS_SIZE];

    if (!value)
        return false;
    copy_until(word, sizeof(word), value, " \t\n");
    return pci_address_normalize(word, ret) >= 0;
}

bool fdinfo_parse(const char *text, struct fdinfo *ret) {
    const char *driver = find_line(text, "drm-driver:");

    *ret = (struct fdinfo){0};
    if ((driver && !is_word(driver, "amdgpu")) || !find_address(text, ret->address))
        return false;
    ret->has_id = find_u64(text, "drm-client-id:", &ret->client_id) >= 0 ||
                  find_u64(text, "pasid:", &ret->client_id) >= 0;

    for (enum pool pool = 0; pool < N_POOLS; pool++)
        ret->has_memory |= read_pool(text, pool, &ret->memory);
    return true;
}
