#include "tests/unit/probe/properties.h"

#include <math.h>

#include "common/text.h"
#include "probe/amd/fdinfo.h"
#include "probe/amd/kfd.h"
#include "probe/sys/meminfo.h"

static bool is_normal(const char *address) {
    char again[PCI_ADDRESS_SIZE];

    return pci_address_normalize(address, again) == 0 && streq(again, address);
}

static bool fdinfo_is_sound(const char *text) {
    struct fdinfo info;

    if (!fdinfo_parse(text, &info))
        return true;
    for (enum pool pool = 0; pool < N_POOLS; pool++)
        if (info.memory.resident_bytes[pool] > FDINFO_BYTES_MAX ||
            info.memory.shared_bytes[pool] > FDINFO_BYTES_MAX ||
            (!info.has_memory && info.memory.resident_bytes[pool] > 0))
            return false;
    return is_normal(info.address);
}

static bool selector_is_sound(const char *text) {
    struct card_selector selector;
    struct card card = {0};

    if (card_selector_parse(text, &selector, NULL) < 0)
        return true;
    card.index = selector.index;
    TEXT_COPY(card.address, selector.address);
    return card_selector_matches(&selector, &card) &&
           (selector.index >= 0 || is_normal(selector.address));
}

const char *find_broken_property(const char *text) {
    struct meminfo info;
    struct kfd_node node;

    if (!fdinfo_is_sound(text))
        return "a client's figures must be in range, and its address normal";
    if (!selector_is_sound(text))
        return "a selector must match the card that it names";
    if (kfd_node_parse(text, &node) && !isempty(node.address) && !is_normal(node.address))
        return "a KFD node's address must be normal";

    meminfo_parse(text, &info);
    if (!strstr(text, "MemAvailable:") && info.available_bytes != BYTES_UNKNOWN)
        return "available RAM must be unknown without MemAvailable";
    if (meminfo_unaccounted_bytes(&info) > saturating_sub(info.total_bytes, info.available_bytes))
        return "unaccounted RAM must lie within the total, and outside what is available";

    struct zfs_cache zfs = arcstats_parse(text);
    if (zfs.evictable_bytes > zfs.size_bytes)
        return "ZFS cannot give up more than its cache holds";
    if (!strstr(text, "total") && page_pool_parse_pages(text) != BYTES_UNKNOWN)
        return "TTM's pool must be unknown without a total";
    if (!strstr(text, "cma ") && zoneinfo_parse_cma_pages(text) > 0)
        return "only a zone's cma line counts as CMA";

    double pressure = pressure_parse(text);
    return pressure < 0 || isinf(pressure) ? "pressure must be a percentage or unknown" : NULL;
}
