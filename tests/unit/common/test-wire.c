#include <string.h>
#include <sys/socket.h>

#include "common/fileio.h"
#include "common/protocol.h"
#include "common/wire.h"
#include "tests/unit/test.h"

struct pair {
    struct wire near, far;
};

static struct pair pair_open(void) {
    int fds[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    return (struct pair){WIRE_INIT(fds[0]), WIRE_INIT(fds[1])};
}

static void pair_done(struct pair *pair) {
    wire_done(&pair->near);
    wire_done(&pair->far);
}

/* What the far end makes of these bytes. */
static int deliver(struct pair *pair, const char *bytes) {
    _cleanup_json_ cJSON *message = NULL;

    assert_int_equal(write_all(pair->near.fd, bytes, strlen(bytes)), 0);
    return wire_read(&pair->far, &message);
}

TEST(lines_may_be_split_or_joined) {
    _cleanup_(pair_done) struct pair pair = pair_open();

    assert_int_equal(deliver(&pair, "{\"op\":"), 0);
    assert_int_equal(deliver(&pair, "\"a\"}\r\n{}\n"), 1);
    assert_int_equal(deliver(&pair, ""), 1);
    assert_int_equal(deliver(&pair, ""), 0);
    wire_done(&pair.near);
    assert_int_equal(deliver(&pair, ""), -ECONNRESET);
}

TEST(bad_lines_are_told_apart) {
    _cleanup_(pair_done) struct pair pair = pair_open();

    assert_int_equal(deliver(&pair, "[1]\n"), -EBADMSG);
    assert_int_equal(deliver(&pair, "{} {}\n"), -EBADMSG);
    pair.far.line_max = 8;
    assert_int_equal(deliver(&pair, "{\"op\":\"status"), -EMSGSIZE);
}

TEST(descriptors_and_large_figures_arrive_whole) {
    _cleanup_(pair_done) struct pair pair = pair_open();
    _cleanup_json_ cJSON *sent = message_new(MESSAGE_START), *received = NULL;
    int fds[WIRE_FDS_MAX] = {STDERR_FILENO, STDERR_FILENO};

    json_set_u64(sent, "total", 128 * GIB + 1);
    json_set_u64(sent, "used", BYTES_UNKNOWN);
    json_set_string(sent, "name", "a\n\xff");
    assert_int_equal(wire_send_with_fds(&pair.near, sent, fds, 2), 0);
    assert_int_equal(wire_receive(&pair.far, USEC_INFINITY, &received), 0);

    assert_int_equal(json_get_u64(received, "total", 0), 128 * GIB + 1);
    assert_null(json_get(received, "used"));
    assert_string_equal(json_get_string(received, "name", ""), "a\n\xef\xbf\xbd");
    assert_int_equal(wire_take_fds(&pair.far, fds), 2);
    assert_int_equal(close(fds[0]), 0);
    assert_int_equal(close(fds[1]), 0);
}

TEST(a_message_that_lost_a_field_is_not_sent) {
    _cleanup_(pair_done) struct pair pair = pair_open();
    _cleanup_json_ cJSON *message = message_new(MESSAGE_STATUS);

    json_set(json_set_object(message, "host"), "ram_total", NULL);
    assert_int_equal(wire_send(&pair.near, message), -ENOMEM);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_may_be_split_or_joined),
        cmocka_unit_test(bad_lines_are_told_apart),
        cmocka_unit_test(descriptors_and_large_figures_arrive_whole),
        cmocka_unit_test(a_message_that_lost_a_field_is_not_sent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
