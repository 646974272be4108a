#include <ftw.h>

#include "common/fileio.h"
#include "common/text.h"
#include "inference/device/rocm5.h"
#include "tests/unit/test.h"

static int remove_entry(const char *path, _unused_ const struct stat *status, _unused_ int type,
                        _unused_ struct FTW *walk) {
    return remove(path);
}

/* Checks a topology with a CPU node and up to two GPUs. 0 stands for no GPU. */
static int check(unsigned first, unsigned second, const char *variable, const char *value,
                 struct error *error) {
    const unsigned versions[] = {0, first, second};
    char folder[] = "/tmp/berth-nodes-XXXXXX";
    int r;

    assert_non_null(mkdtemp(folder));
    for (size_t node = 0; node < ELEMENTSOF(versions); node++) {
        _cleanup_free_ char *parent = text_format("%s/%zu", folder, node);
        _cleanup_free_ char *path = text_format("%s/properties", parent);
        _cleanup_free_ char *text =
            text_format("simd_count 24\ngfx_target_version %u\nvendor_id 4098\n", versions[node]);

        assert_int_equal(make_directories(parent, 0700), 0);
        assert_int_equal(replace_file(AT_FDCWD, path, text, strlen(text), 0600), 0);
    }

    unsetenv("ROCR_VISIBLE_DEVICES");
    unsetenv("HSA_OVERRIDE_GFX_VERSION");
    unsetenv("HSA_OVERRIDE_GFX_VERSION_1");
    if (variable)
        setenv(variable, value, 1);
    r = rocm5_check_gpus(folder, error);
    assert_int_equal(nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
    return r;
}

TEST(it_may_start_only_if_it_knows_every_gpu) {
    struct error error;

    assert_int_equal(check(110003, 103000, NULL, NULL, NULL), 0);
    assert_int_equal(check(120001, 0, NULL, NULL, NULL), -ELIBACC);
    assert_int_equal(check(110000, 110501, NULL, NULL, &error), -ELIBACC);
    assert_non_null(strstr(error.message, "ROCm 5, which aborts on gfx1151"));
    assert_int_equal(check(0, 0, NULL, NULL, NULL), -ENODEV);
}

TEST(overrides_and_filters_decide_what_it_would_meet) {
    assert_int_equal(check(110501, 0, "HSA_OVERRIDE_GFX_VERSION", "11.0.0", NULL), 0);
    assert_int_equal(check(110501, 0, "HSA_OVERRIDE_GFX_VERSION_1", "11.0.0", NULL), 0);
    assert_int_equal(check(110003, 0, "HSA_OVERRIDE_GFX_VERSION", "11.5.0", NULL), -ELIBACC);
    assert_int_equal(check(110000, 110501, "ROCR_VISIBLE_DEVICES", "0", NULL), 0);
    assert_int_equal(check(110000, 110501, "ROCR_VISIBLE_DEVICES", "1", NULL), -ELIBACC);
    assert_int_equal(check(110000, 110501, "ROCR_VISIBLE_DEVICES", "0,1", NULL), -ELIBACC);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_may_start_only_if_it_knows_every_gpu),
        cmocka_unit_test(overrides_and_filters_decide_what_it_would_meet),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
