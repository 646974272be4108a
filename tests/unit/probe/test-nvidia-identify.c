#include "common/text.h"
#include "probe/nvidia/identify.h"
#include "tests/unit/test.h"

/* NVML holds a card open, so asking it during an unbind would keep the card from a virtual machine.
 * Any attempt here leaves a warning, since the sysroot has no NVML. */
TEST(a_card_that_leaves_during_a_discovery_does_not_open_nvml) {
    const struct probe probe = {.sysroot.path = "/nonexistent"};
    struct card listed = card_make(VENDOR_NVIDIA, "0000:01:00.0"), known = listed;
    struct card_list previous = {.cards = &known, .n_cards = 1};
    struct card_list list = {.cards = &listed, .n_cards = 1};

    TEXT_COPY(known.uuid, "GPU-11111111");
    assert_int_equal(nvidia_identify(&probe, &previous, &list), 0);
    assert_string_equal(list.warning.message, "");
    assert_string_equal(listed.uuid, known.uuid);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_card_that_leaves_during_a_discovery_does_not_open_nvml),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
