#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "common/text.h"
#include "tests/unit/device/rig.h"

#define SIZE 4096

static const char *const ATTRIBUTE_VALUES[] = {"0", "1", "fail"};

/* The rule written out as a table, in another shape than the code's. By integrated, managed,
 * concurrent and pageable; then by mode; then for shared, resident and staging buffers.
 * m is managed, d is device and h is pinned; a capital is unified. All the rest is "ddh". */
static const char *expected(const char *attributes, enum alloc_mode mode) {
    static const struct {
        const char *attributes, *by_mode[3];
    } rows[] = {
        {"1111", {"MMM", "MMM", "ddh"}}, {"1110", {"MdM", "MMM", "ddh"}},
        {"1101", {"DDH", "DDH", "ddh"}}, {"1011", {"DDH", "DDH", "ddh"}},
        {"1001", {"DDH", "DDH", "ddh"}},
    };

    for (size_t i = 0; i < ELEMENTSOF(rows); i++)
        if (streq(rows[i].attributes, attributes))
            return rows[i].by_mode[mode];
    return "ddh";
}

/* Returns the buffer's letter, judged by the runtime's books and not by the buffer's own fields. */
static char allocate_and_observe(struct device *device, int ordinal, enum memory_use use) {
    struct device_buffer buffer;
    struct simhip_census census;
    struct error error;
    const char *letters;

    assert_ok(device_buffer_alloc(device, use, SIZE, &buffer, &error));
    census = rig_census(ordinal);
    assert_int_equal(census.device_bytes + census.managed_bytes + census.pinned_bytes, SIZE);
    assert_int_equal((uintptr_t)buffer.data % 256, 0);

    /* The runtime faults if this promise is false. */
    if (buffer.unified || use == MEMORY_STAGING)
        memset(buffer.data, 1, SIZE);
    letters = buffer.unified ? "DMH" : "dmh";
    device_buffer_done(&buffer);
    return letters[census.managed_bytes == SIZE ? 1 : census.pinned_bytes == SIZE ? 2 : 0];
}

static void check_device(int ordinal, enum alloc_mode mode, const char *wanted) {
    struct device *device = rig_open(ordinal, mode);
    char seen[] = {
        allocate_and_observe(device, ordinal, MEMORY_SHARED),
        allocate_and_observe(device, ordinal, MEMORY_RESIDENT),
        allocate_and_observe(device, ordinal, MEMORY_STAGING),
        '\0',
    };

    if (!streq(seen, wanted))
        fail_msg("%s with --alloc %s: %s, not %s", getenv("BERTH_SIMHIP"),
                 alloc_mode_to_string(mode), seen, wanted);
    rig_close(device, ordinal);
}

TEST(the_rule_holds_for_every_mode_and_every_attribute_of_0_1_or_a_failed_query) {
    for (unsigned n = 0; n < 3 * 3 * 3 * 3; n++) {
        const unsigned digits[] = {n / 27, n / 9 % 3, n / 3 % 3, n % 3};
        char settings[80], attributes[5] = "";

        (void)snprintf(settings, sizeof(settings),
                       "integrated=%s,managed=%s,concurrent=%s,pageable=%s",
                       ATTRIBUTE_VALUES[digits[0]], ATTRIBUTE_VALUES[digits[1]],
                       ATTRIBUTE_VALUES[digits[2]], ATTRIBUTE_VALUES[digits[3]]);
        for (size_t i = 0; i < 4; i++)
            attributes[i] = digits[i] == 1 ? '1' : '0';

        rig_configure(settings);
        for (enum alloc_mode mode = ALLOC_AUTO; mode <= ALLOC_DEVICE; mode++)
            check_device(APU, mode, expected(attributes, mode));
    }
}

TEST(a_discrete_card_never_takes_managed_memory_though_it_supports_it) {
    rig_configure("managed=1,concurrent=1,pageable=1");
    for (enum alloc_mode mode = ALLOC_AUTO; mode <= ALLOC_DEVICE; mode++)
        check_device(CARD, mode, "ddh");
}

TEST(a_zero_byte_request_stays_on_hip_malloc) {
    rig_configure("");
    struct device *device = rig_open(APU, ALLOC_MANAGED);

    for (enum memory_use use = MEMORY_SHARED; use <= MEMORY_STAGING; use++) {
        uint64_t before = rig_census(APU).n_device_allocations;
        struct device_buffer buffer;
        struct error error;

        assert_ok(device_buffer_alloc(device, use, 0, &buffer, &error));
        assert_int_equal(rig_census(APU).n_device_allocations, before + 1);
        assert_false(buffer.unified);
        device_buffer_done(&buffer);
    }
    rig_close(device, APU);
}

static bool norm_in_place(struct device *device) {
    struct device_buffer buffer;
    struct stream *stream;
    struct error error;
    bool right;

    assert_ok(stream_new(device, &stream, &error));
    assert_ok(
        device_buffer_alloc(device, MEMORY_SHARED, sizeof(struct norm_data), &buffer, &error));
    assert_true(buffer.unified);

    norm_fill(buffer.data, 1);
    norm_launch(device, stream, buffer.data);
    /* Nothing runs before the wait, so a caller that forgot it would be found out. */
    assert_false(norm_is_right(buffer.data));
    assert_ok(stream_wait(stream, &error));
    right = norm_is_right(buffer.data);

    device_buffer_done(&buffer);
    stream_free(stream);
    return right;
}

TEST(on_unified_memory_the_host_and_a_kernel_share_a_buffer_with_no_copy) {
    static const char *const hosts[] = {"", "managed=0,pageable=1"};

    for (size_t i = 0; i < ELEMENTSOF(hosts); i++) {
        rig_configure(hosts[i]);
        struct device *device = rig_open(APU, ALLOC_AUTO);
        uint64_t n_copies = rig_census(APU).n_copies;

        assert_true(norm_in_place(device));
        assert_int_equal(rig_census(APU).n_copies, n_copies);
        rig_close(device, APU);
    }
}

TEST(a_kernel_without_its_barrier_fails_that_gate_in_either_order_of_waves) {
    rig_configure("barriers=off");
    struct device *device = rig_open(APU, ALLOC_AUTO);

    assert_false(norm_in_place(device));
    assert_false(norm_in_place(device));
    rig_close(device, APU);
}

TEST(the_host_faults_on_a_buffer_that_is_not_unified) {
    rig_configure("");
    struct device *device = rig_open(APU, ALLOC_AUTO);
    struct device_buffer buffer;
    struct error error;
    int status;

    assert_ok(device_buffer_alloc(device, MEMORY_RESIDENT, SIZE, &buffer, &error));
    pid_t child = fork();
    if (child == 0) {
        (void)signal(SIGSEGV, SIG_DFL);
        (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        _exit(*(volatile unsigned char *)buffer.data);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);

    device_buffer_done(&buffer);
    rig_close(device, APU);
}

static void count_managed_calls(void *userdata) {
    assert_int_equal(rig_census(APU).managed_bytes, 0);
    ++*(unsigned *)userdata;
}

TEST(the_owner_hears_once_before_managed_memory_is_taken) {
    unsigned n_calls = 0;
    const struct device_options options = {
        .kind = DEVICE_HIP, .on_managed = count_managed_calls, .userdata = &n_calls};
    struct device_buffer buffers[3];
    struct device *device;
    struct error error;

    rig_configure("");
    rig_require_code();
    assert_ok(device_open(&options, &device, &error));
    assert_ok(device_buffer_alloc(device, MEMORY_RESIDENT, SIZE, &buffers[0], &error));
    assert_int_equal(n_calls, 0);
    assert_ok(device_buffer_alloc(device, MEMORY_SHARED, SIZE, &buffers[1], &error));
    assert_ok(device_buffer_alloc(device, MEMORY_SHARED, SIZE, &buffers[2], &error));
    assert_int_equal(n_calls, 1);

    for (size_t i = 0; i < ELEMENTSOF(buffers); i++)
        device_buffer_done(&buffers[i]);
    rig_close(device, APU);
}

TEST(the_limit_refuses_with_its_figures_and_freed_bytes_count_again) {
    struct device_buffer first, second;
    struct error error;

    rig_configure("");
    setenv("BERTH_MEMORY_LIMIT", "3M", 1);
    struct device *device = rig_open(APU, ALLOC_AUTO);

    assert_ok(device_buffer_alloc(device, MEMORY_RESIDENT, 2 * MIB, &first, &error));
    assert_int_equal(device_buffer_alloc(device, MEMORY_SHARED, 2 * MIB, &second, &error), -ENOMEM);
    assert_non_null(strstr(error.message, "MiB (BERTH_MEMORY_LIMIT)"));
    device_buffer_done(&first);
    assert_ok(device_buffer_alloc(device, MEMORY_SHARED, 2 * MIB, &second, &error));
    device_buffer_done(&second);
    rig_close(device, APU);
}

TEST(a_full_pool_is_out_of_memory_and_no_fault) {
    struct device_buffer buffer;
    struct error error;

    rig_configure("");
    setenv("BERTH_MEMORY_LIMIT", "20G", 1);
    struct device *device = rig_open(CARD, ALLOC_AUTO);

    assert_int_equal(device_buffer_alloc(device, MEMORY_RESIDENT, 17 * GIB, &buffer, &error),
                     -ENOMEM);
    assert_non_null(strstr(error.message, "hipErrorOutOfMemory"));
    assert_false(device_has_faulted(device));
    assert_ok(device_buffer_alloc(device, MEMORY_RESIDENT, 4 * GIB, &buffer, &error));
    device_buffer_done(&buffer);
    rig_close(device, CARD);
}

TEST(a_refusal_of_managed_memory_is_named_and_counts_as_a_fault) {
    struct device_buffer buffer;
    struct error error;

    rig_configure("refuse=managed");
    struct device *device = rig_open(APU, ALLOC_MANAGED);

    assert_false(device_avoid_refused_managed(device));
    assert_int_equal(device_buffer_alloc(device, MEMORY_SHARED, SIZE, &buffer, &error),
                     -EOPNOTSUPP);
    assert_non_null(startswith(error.message, "managed_refused"));
    assert_true(device_has_faulted(device));
    rig_close(device, APU);
}

TEST(a_full_host_is_no_refusal_of_managed_memory) {
    static const char *const hosts[] = {"ram=0", "ram=1000000"};

    for (size_t i = 0; i < ELEMENTSOF(hosts); i++) {
        struct device_buffer buffer;
        struct error error;

        rig_configure(hosts[i]);
        struct device *device = rig_open(APU, ALLOC_AUTO);

        assert_false(device_avoid_refused_managed(device));
        assert_int_equal(device_buffer_alloc(device, MEMORY_SHARED, MIB, &buffer, &error), -ENOMEM);
        assert_non_null(strstr(error.message, "host RAM"));
        assert_false(device_has_faulted(device));
        rig_close(device, APU);
    }
}

TEST(managed_memory_is_advised_to_be_coarse_grained_and_works_if_that_is_refused) {
    for (unsigned accepted = 0; accepted <= 1; accepted++) {
        rig_configure(accepted ? "" : "refuse=advice");
        struct device *device = rig_open(APU, ALLOC_AUTO);
        uint64_t n_advised = rig_census(APU).n_advised;

        assert_true(norm_in_place(device));
        assert_int_equal(rig_census(APU).n_advised, n_advised + accepted);
        rig_close(device, APU);
    }
}

TEST(the_footprint_of_buffers_is_what_the_pool_loses_to_within_a_block) {
    static const size_t sizes[] = {1,       5000,    MIB / 2,     MIB + 1,
                                   MIB + 1, 2 * MIB, 2 * MIB + 1, 5 * MIB};
    struct device_buffer buffers[ELEMENTSOF(sizes)];
    struct error error;

    rig_configure("");
    struct device *device = rig_open(CARD, ALLOC_AUTO);
    uint64_t expected_bytes = rig_census(CARD).pool_bytes;

    for (size_t i = 0; i < ELEMENTSOF(sizes); i++) {
        assert_ok(device_buffer_alloc(device, MEMORY_RESIDENT, sizes[i], &buffers[i], &error));
        expected_bytes += memory_footprint_bytes(sizes[i]);
    }
    assert_in_range(rig_census(CARD).pool_bytes, expected_bytes - 2 * MIB,
                    expected_bytes + 2 * MIB);

    for (size_t i = 0; i < ELEMENTSOF(sizes); i++)
        device_buffer_done(&buffers[i]);
    rig_close(device, CARD);
}

static void assert_limit(const struct device_info *info, uint64_t bytes, const char *origin) {
    struct memory_limit limit;
    struct error error;

    assert_ok(memory_limit_resolve(info, &limit, &error));
    assert_non_null(strstr(limit.origin, origin));
    if (bytes != BYTES_UNKNOWN)
        assert_int_equal(limit.bytes, bytes);
}

TEST(available_memory_is_the_limit_then_the_cap_then_the_device_then_the_host) {
    struct device_info apu = {
        .kind = DEVICE_HIP, .memory_bytes = 100 * GIB, .attributes.integrated = true};

    rig_configure("");
    setenv("BERTH_MEMORY_LIMIT", "7G", 1);
    setenv("BERTH_ALLOC_CAP", "90%", 1);
    assert_limit(&apu, 7 * GIB, "BERTH_MEMORY_LIMIT");
    assert_limit(NULL, 7 * GIB, "BERTH_MEMORY_LIMIT");

    unsetenv("BERTH_MEMORY_LIMIT");
    assert_limit(&apu, 90 * GIB, "BERTH_ALLOC_CAP");
    setenv("BERTH_ALLOC_CAP", "48G", 1);
    assert_limit(&apu, 48 * GIB, "BERTH_ALLOC_CAP");
    unsetenv("BERTH_ALLOC_CAP");
    assert_limit(&apu, 80 * GIB, "80% of HIP's pool");

    setenv("BERTH_ALLOC_CAP", "none", 1);
    assert_limit(&apu, 100 * GIB, "unified memory");

    apu.memory_bytes = 0;
    assert_limit(&apu, BYTES_UNKNOWN, "/proc/meminfo");
    assert_limit(NULL, BYTES_UNKNOWN, "/proc/meminfo");
}

TEST(a_mistyped_limit_is_refused_by_name) {
    static const char *const settings[][2] = {
        {"BERTH_MEMORY_LIMIT", "lots"}, {"BERTH_ALLOC_CAP", "101%"}, {"BERTH_ALLOC_CAP", "0.9"},
        {"BERTH_ALLOC_CAP", "90"},      {"BERTH_ALLOC_CAP", "0%"},
    };
    const struct device_info info = {.kind = DEVICE_HIP, .memory_bytes = GIB};

    for (size_t i = 0; i < ELEMENTSOF(settings); i++) {
        struct memory_limit limit;
        struct error error;

        rig_configure("");
        setenv(settings[i][0], settings[i][1], 1);
        assert_int_equal(memory_limit_resolve(&info, &limit, &error), -EINVAL);
        assert_non_null(startswith(error.message, settings[i][0]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            the_rule_holds_for_every_mode_and_every_attribute_of_0_1_or_a_failed_query),
        cmocka_unit_test(a_discrete_card_never_takes_managed_memory_though_it_supports_it),
        cmocka_unit_test(a_zero_byte_request_stays_on_hip_malloc),
        cmocka_unit_test(on_unified_memory_the_host_and_a_kernel_share_a_buffer_with_no_copy),
        cmocka_unit_test(a_kernel_without_its_barrier_fails_that_gate_in_either_order_of_waves),
        cmocka_unit_test(the_host_faults_on_a_buffer_that_is_not_unified),
        cmocka_unit_test(the_owner_hears_once_before_managed_memory_is_taken),
        cmocka_unit_test(the_limit_refuses_with_its_figures_and_freed_bytes_count_again),
        cmocka_unit_test(a_full_pool_is_out_of_memory_and_no_fault),
        cmocka_unit_test(a_refusal_of_managed_memory_is_named_and_counts_as_a_fault),
        cmocka_unit_test(a_full_host_is_no_refusal_of_managed_memory),
        cmocka_unit_test(
            managed_memory_is_advised_to_be_coarse_grained_and_works_if_that_is_refused),
        cmocka_unit_test(the_footprint_of_buffers_is_what_the_pool_loses_to_within_a_block),
        cmocka_unit_test(available_memory_is_the_limit_then_the_cap_then_the_device_then_the_host),
        cmocka_unit_test(a_mistyped_limit_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
