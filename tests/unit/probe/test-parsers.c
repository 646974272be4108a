/* Seeded properties: each format is written from random figures and must read back, and is then
 * damaged and must stay harmless. A failure prints its text; the seeds never change. */
#include <inttypes.h>
#include <math.h>

#include "common/random.h"
#include "common/text.h"
#include "probe/amd/chips.h"
#include "probe/amd/fdinfo.h"
#include "probe/amd/kfd.h"
#include "probe/sys/meminfo.h"
#include "tests/unit/probe/properties.h"
#include "tests/unit/test.h"

#define N_SEEDS 2000
#define N_DAMAGES 8

enum era {
    ERA_5_14, /* "vram mem:" */
    ERA_5_19, /* drm-memory-* */
    ERA_6_9,  /* and drm-shared-*, in KiB */
    ERA_6_13, /* and resident, total and purgeable, in any unit */
    N_ERAS,
};

struct usage {
    uint64_t resident, shared, purgeable;
};

static void check_damaged(uint64_t *seed, const char *original) {
    static const char likely[] = "0123456789 \t\n:.-KMiB";
    _cleanup_free_ char *text = strdup(original);
    size_t size = strlen(original);

    for (int i = 0; i < N_DAMAGES; i++) {
        size_t at = random_below(seed, size);
        if (random_below(seed, 2))
            text[at] = likely[random_below(seed, sizeof(likely))];
        else
            text[at] = (char)random_next(seed);

        const char *broken = find_broken_property(text);
        if (broken)
            fail_msg("%s:\n%s", broken, text);
    }
}

/* Of every magnitude, zero included, so that every unit comes up. */
static uint64_t random_bytes(uint64_t *seed, enum era era) {
    uint64_t units[] = {era == ERA_6_13 ? 1 : KIB, KIB, MIB};

    return (random_next(seed) >> 46 >> random_below(seed, 19)) * units[random_below(seed, 3)];
}

static void print_any_unit(struct buffer *out, const char *key, enum pool pool, uint64_t bytes) {
    uint64_t unit = bytes == 0 || bytes % KIB ? 1 : bytes % MIB ? KIB : MIB;

    buffer_printf(out, "drm-%s-%s:\t%" PRIu64 "%s\n", key, pool_to_string(pool), bytes / unit,
                  unit == MIB   ? " MiB"
                  : unit == KIB ? " KiB"
                                : "");
}

static void print_pool(struct buffer *out, enum era era, enum pool pool, struct usage usage) {
    const char *name = pool_to_string(pool);

    if (era == ERA_5_14) {
        buffer_printf(out, "%s mem:\t%" PRIu64 " kB\n", name, usage.resident / KIB);
        return;
    }
    if (era == ERA_6_13) {
        print_any_unit(out, "total", pool, usage.resident + GIB);
        print_any_unit(out, "shared", pool, usage.shared);
        print_any_unit(out, "resident", pool, usage.resident);
        print_any_unit(out, "purgeable", pool, usage.purgeable);
    }
    buffer_printf(out, "drm-memory-%s:%s\t%" PRIu64 " KiB\namd-requested-%s:\t7 KiB\n", name,
                  pool == POOL_GTT ? " " : "", usage.resident / KIB, name);
    if (era == ERA_6_9)
        buffer_printf(out, "drm-shared-%s:\t%" PRIu64 " KiB\n", name, usage.shared / KIB);
}

static void check_fdinfo(uint64_t seed) {
    _cleanup_buffer_ struct buffer text = {0};
    enum era era = (enum era)(seed % N_ERAS);
    uint64_t id = random_next(&seed);
    struct usage usage[N_POOLS];
    struct fdinfo info;

    buffer_puts(&text, "pos:\t0\nflags:\t02100002\nmnt_id:\t26\n");
    if (era == ERA_5_14)
        buffer_printf(&text, "pdev:\t0000:c2:00.0\npasid:\t%" PRIu64 "\n", id);
    else
        buffer_printf(&text,
                      "pasid:\t1\ndrm-driver:\tamdgpu\ndrm-pdev:\t0000:c2:00.0\n"
                      "drm-client-name:\tdrm-resident-vram:9\ndrm-client-id:\t%" PRIu64 "\n",
                      id);
    for (enum pool pool = 0; pool < N_POOLS; pool++) {
        usage[pool].resident = random_bytes(&seed, era);
        usage[pool].shared = era >= ERA_6_9 ? random_bytes(&seed, era) : 0;
        usage[pool].purgeable = era >= ERA_6_13 ? random_bytes(&seed, era) : 0;
        print_pool(&text, era, pool, usage[pool]);
    }

    assert_true(fdinfo_parse(text.data, &info));
    assert_string_equal(info.address, "0000:c2:00.0");
    assert_int_equal(info.client_id, id);
    assert_int_equal(info.memory.shared_unknown, era < ERA_6_9);
    for (enum pool pool = 0; pool < N_POOLS; pool++)
        if (info.memory.resident_bytes[pool] != usage[pool].resident ||
            info.memory.shared_bytes[pool] != usage[pool].shared ||
            info.memory.displaced_bytes[pool] != (era == ERA_6_13 ? -(int64_t)GIB : 0))
            fail_msg("misread:\n%s", text.data);
    check_damaged(&seed, text.data);
}

TEST(fdinfo_of_every_era_and_unit_reads_back) {
    for (uint64_t seed = 0; seed < N_SEEDS; seed++)
        check_fdinfo(seed);
}

TEST(other_descriptors_are_no_clients) {
    struct fdinfo info;

    assert_false(fdinfo_parse("pos:\t0\nflags:\t02\n", &info));
    assert_false(fdinfo_parse("drm-driver:\ti915\ndrm-pdev:\t0000:00:02.0\n", &info));
    assert_false(fdinfo_parse("drm-driver:\tamdgpu2\ndrm-pdev:\t0000:00:02.0\n", &info));
}

TEST(an_absurd_figure_is_unknown_and_not_wrapped) {
    struct fdinfo info;

    assert_true(fdinfo_parse("drm-pdev:\t0000:c2:00.0\ndrm-resident-vram:\t17592186044417 MiB\n"
                             "drm-resident-gtt:\t99999999999999999999999\n",
                             &info));
    assert_false(info.has_memory);
}

TEST(every_spelling_of_an_address_names_the_same_card) {
    for (uint64_t n = 0, seed = 0; n < N_SEEDS; n++) {
        unsigned domain = (unsigned)(random_next(&seed) >> 44 >> random_below(&seed, 21));
        unsigned place = (unsigned)random_below(&seed, 0x10000);
        unsigned bus = place >> 8, slot = place >> 3 & 31, function = place & 7;
        struct card card = {.index = 0}, other = {.index = 1};
        struct card_selector selector;
        struct kfd_node node;
        char text[128];

        (void)sprintf(card.address, "%04x:%02x:%02x.%x", domain, bus, slot, function);
        (void)sprintf(other.address, "%04x:%02x:%02x.%x", domain + 1, bus, slot, function);

        (void)sprintf(text, "%08X:%02X:%02X.%X", domain, bus, slot, function);
        assert_int_equal(card_selector_parse(text, &selector, NULL), 0);
        assert_true(card_selector_matches(&selector, &card));
        assert_false(card_selector_matches(&selector, &other));
        check_damaged(&seed, text);

        (void)sprintf(text, "%x:%x.%x", bus, slot, function);
        assert_int_equal(card_selector_parse(text, &selector, NULL), 0);
        assert_true(card_selector_matches(&selector, &card));

        (void)sprintf(text, "max_simd_count 0\nsimd_count 8\nlocation_id %u\ndomain %u\n", place,
                      domain);
        assert_true(kfd_node_parse(text, &node));
        assert_string_equal(node.address, card.address);
        check_damaged(&seed, text);
    }
}

TEST(meminfo_reads_back_whole_and_by_node) {
    static const char *const keys[] = {"MemFree",     "AnonPages",  "Slab",
                                       "KernelStack", "PageTables", "Cached"};

    for (uint64_t n = 0, seed = 0; n < N_SEEDS; n++) {
        _cleanup_buffer_ struct buffer text = {0}, node_text = {0};
        uint64_t unaccounted = random_below(&seed, GIB), huge = random_below(&seed, GIB);
        uint64_t total = unaccounted + huge, reclaim = random_below(&seed, GIB);
        int node = (int)random_below(&seed, 1024);
        struct meminfo info, sum = {0};

        for (size_t i = 0; i < ELEMENTSOF(keys); i++) {
            uint64_t kib = random_below(&seed, GIB);
            buffer_printf(&text, "%s: %8" PRIu64 " kB\n", keys[i], kib);
            buffer_printf(&node_text, "Node %d %s: %8" PRIu64 " kB\n", node,
                          streq(keys[i], "Cached") ? "FilePages" : keys[i], kib);
            total += kib;
        }
        buffer_printf(&node_text, "Node %d MemTotal: %8" PRIu64 " kB\n", node, total);
        buffer_printf(&text, "MemTotal: %8" PRIu64 " kB\nMemAvailable: 0 kB\n", total);
        buffer_printf(&text, "HugePages_Free: 9\nHugetlb: %8" PRIu64 " kB\n", huge);
        if (n % 2)
            buffer_printf(&text, "GPUReclaim: %8" PRIu64 " kB\n", reclaim);

        meminfo_parse(text.data, &info);
        assert_int_equal(info.total_bytes, total * KIB);
        assert_int_equal(info.gpu_reclaim_bytes, n % 2 ? reclaim * KIB : BYTES_UNKNOWN);
        assert_int_equal(meminfo_unaccounted_bytes(&info), unaccounted * KIB);
        meminfo_add_node(node_text.data, node, &sum);
        assert_int_equal(sum.total_bytes, info.total_bytes);
        assert_int_equal(sum.node_accounted_bytes, info.node_accounted_bytes);
        check_damaged(&seed, text.data);
    }
}

TEST(cma_and_the_page_pool_add_up_over_nodes) {
    for (uint64_t n = 0, seed = 0; n < N_SEEDS; n++) {
        _cleanup_buffer_ struct buffer zones = {0}, pool = {0};
        uint64_t n_nodes = 1 + random_below(&seed, 4), sum = 0;

        buffer_puts(&pool, "\t --- 0--- --- 1---\nwc\t:        7        9\n\n");
        for (uint64_t node = 0; node < n_nodes; node++) {
            uint64_t pages = random_below(&seed, GIB);

            buffer_printf(&zones,
                          "Node %" PRIu64 ", zone   Normal\n        managed  77\n"
                          "        cma      %" PRIu64 "\n      nr_free_cma  5\n",
                          node, pages);
            buffer_puts(&pool, "total");
            if (n_nodes > 1)
                buffer_printf(&pool, " node%" PRIu64, node);
            buffer_printf(&pool, "\t: %8" PRIu64 " of %8d\n", pages, 123);
            sum += pages;
        }
        assert_int_equal(zoneinfo_parse_cma_pages(zones.data), sum);
        assert_int_equal(page_pool_parse_pages(pool.data), sum);
        check_damaged(&seed, zones.data);
        check_damaged(&seed, pool.data);
    }
}

TEST(zfs_gives_up_only_clean_buffers_above_its_floor) {
    static const char *const rows[] = {"mru_evictable_data", "mru_evictable_metadata",
                                       "mfu_evictable_data", "mfu_evictable_metadata"};

    for (uint64_t n = 0, seed = 0; n < N_SEEDS; n++) {
        _cleanup_buffer_ struct buffer text = {0};
        uint64_t size = random_below(&seed, TIB), floor = random_below(&seed, TIB / 4);
        uint64_t clean = n % 2 ? 0 : UINT64_MAX;

        buffer_printf(&text,
                      "9 1 0x01 147 39984 1 2\nname  type data\nhdr_size  4  5\nc  4  6\n"
                      "c_min  4  %" PRIu64 "\nsize  4  %" PRIu64 "\n",
                      floor, size);
        for (size_t i = 0; n % 2 && i < ELEMENTSOF(rows); i++) {
            uint64_t bytes = random_below(&seed, TIB / 4);
            buffer_printf(&text, "%-31s 4    %" PRIu64 "\n", rows[i], bytes);
            clean += bytes;
        }
        struct zfs_cache zfs = arcstats_parse(text.data);
        assert_int_equal(zfs.size_bytes, size);
        assert_int_equal(zfs.evictable_bytes, MIN(saturating_sub(size, floor), clean));
        check_damaged(&seed, text.data);
    }
}

TEST(pressure_reads_back) {
    for (uint64_t n = 0, seed = 0; n < N_SEEDS; n++) {
        _cleanup_buffer_ struct buffer text = {0};
        uint64_t hundredths = random_below(&seed, 10001);

        buffer_printf(&text, "some avg10=%.2f avg60=1.00\nfull avg10=2.00\n",
                      (double)hundredths / 100);
        assert_int_equal(lround(pressure_parse(text.data) * 100), hundredths);
        check_damaged(&seed, text.data);
    }
}

TEST(a_core_version_is_not_a_gfx_number) {
    char name[16];

    assert_int_equal(amd_chip_find(AMD_VERSION(11, 0, 1), 0, 0)->target, AMD_VERSION(11, 0, 3));
    assert_true(amd_chip_find(AMD_VERSION(11, 0, 1), 0, 0)->apu);
    assert_false(amd_chip_find(AMD_VERSION(11, 0, 3), 0, 0)->apu);
    assert_null(amd_chip_find(AMD_VERSION(11, 5, 9), 0, 0x1586));
    assert_null(amd_chip_find(0, 0, 0));
    amd_target_format(90012, name, sizeof(name));
    assert_string_equal(name, "gfx90c");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fdinfo_of_every_era_and_unit_reads_back),
        cmocka_unit_test(other_descriptors_are_no_clients),
        cmocka_unit_test(an_absurd_figure_is_unknown_and_not_wrapped),
        cmocka_unit_test(every_spelling_of_an_address_names_the_same_card),
        cmocka_unit_test(meminfo_reads_back_whole_and_by_node),
        cmocka_unit_test(cma_and_the_page_pool_add_up_over_nodes),
        cmocka_unit_test(zfs_gives_up_only_clean_buffers_above_its_floor),
        cmocka_unit_test(pressure_reads_back),
        cmocka_unit_test(a_core_version_is_not_a_gfx_number),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
