#include "client/drain/activity.h"
#include "tests/unit/test.h"

static struct activity parse(activity_parser *parser, const char *text) {
    _cleanup_buffer_ struct buffer reply = {0};

    buffer_puts(&reply, text);
    return parser(&reply);
}

TEST(one_busy_slot_makes_the_server_busy) {
    static const char *const idle[] = {"[{\"is_processing\":false}]", "[{\"state\":0}]"};
    static const char *const busy[] = {"[{\"is_processing\":false},{\"is_processing\":true}]",
                                       "[{\"state\":1},{\"state\":0}]"};

    for (size_t i = 0; i < ELEMENTSOF(idle); i++) {
        assert_int_equal(parse(activity_from_slots, idle[i]).state, ACTIVITY_IDLE);
        assert_int_equal(parse(activity_from_slots, busy[i]).state, ACTIVITY_BUSY);
    }
}

TEST(what_cannot_be_read_is_never_idle) {
    static const char *const replies[] = {
        "",
        "[]",
        "{}",
        "<html>",
        "[{\"is_processing\":false}",
        "[{\"is_processing\":false},{}]",
        "[{\"is_processing\":\"false\"}]",
        "{\"queue_running\":[]}",
        "{\"error\":{\"code\":503}}",
    };

    for (size_t i = 0; i < ELEMENTSOF(replies); i++) {
        assert_int_equal(parse(activity_from_slots, replies[i]).state, ACTIVITY_UNKNOWN);
        assert_int_equal(parse(activity_from_queue, replies[i]).state, ACTIVITY_UNKNOWN);
    }
}

TEST(a_request_between_two_looks_changes_the_serial) {
    uint64_t fresh = parse(activity_from_slots, "[{\"state\":0,\"id_task\":-1}]").serial;
    uint64_t first = parse(activity_from_slots, "[{\"state\":0,\"id_task\":0}]").serial;
    uint64_t later = parse(activity_from_slots, "[{\"state\":0,\"id_task\":7}]").serial;

    assert_int_not_equal(fresh, first);
    assert_int_not_equal(first, later);
}

TEST(comfyui_is_busy_while_anything_is_queued) {
    assert_int_equal(
        parse(activity_from_queue, "{\"queue_running\":[],\"queue_pending\":[]}").state,
        ACTIVITY_IDLE);
    assert_int_equal(
        parse(activity_from_queue, "{\"queue_running\":[],\"queue_pending\":[[1]]}").state,
        ACTIVITY_BUSY);
}

TEST(a_url_with_no_path_gets_the_usual_one) {
    static const char *const cases[][2] = {
        {"http://h:1", "http://h:1/slots"},
        {"http://h:1/", "http://h:1/slots"},
        {"http://h:1/slots", "http://h:1/slots"},
        {"http://h:1/a/slots?model=m", "http://h:1/a/slots?model=m"},
    };

    for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
        _cleanup_free_ char *url = activity_url(cases[i][0], "/slots");
        assert_string_equal(url, cases[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_busy_slot_makes_the_server_busy),
        cmocka_unit_test(what_cannot_be_read_is_never_idle),
        cmocka_unit_test(a_request_between_two_looks_changes_the_serial),
        cmocka_unit_test(comfyui_is_busy_while_anything_is_queued),
        cmocka_unit_test(a_url_with_no_path_gets_the_usual_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
