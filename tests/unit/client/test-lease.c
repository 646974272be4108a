/* The lease library against a stand-in broker that runs in the same thread. If the library ever
 * blocked, the stand-in could not answer, and the test would hang. */
#include <poll.h>
#include <sys/socket.h>

#include "client/broker/exit-status.h"
#include "client/lease/describe.h"
#include "client/lease/lease.h"
#include "common/socket.h"
#include "common/text.h"
#include "tests/unit/test.h"

#define N_LEASES 50
#define PATIENCE_USEC (30 * USEC_PER_SEC)

struct stand_in {
    char folder[32], path[64];
    int listen_fd;
    struct lease_options options;
    struct buffer said; /* the sentences of all events, one a line */
};

static void start_listening(struct stand_in *broker, int backlog) {
    struct sockaddr_un address;

    (void)unlink(broker->path);
    broker->listen_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (broker->listen_fd < 0)
        abort();
    assert_int_equal(socket_address(broker->path, &address), 0);
    assert_int_equal(bind(broker->listen_fd, (struct sockaddr *)&address, sizeof(address)), 0);
    assert_int_equal(listen(broker->listen_fd, backlog), 0);
}

static void stand_in_start(struct stand_in *broker, int backlog) {
    *broker = (struct stand_in){.folder = "/tmp/berth-test-XXXXXX", .options = LEASE_OPTIONS_INIT};
    assert_non_null(mkdtemp(broker->folder));
    (void)snprintf(broker->path, sizeof(broker->path), "%s/socket", broker->folder);
    broker->options.client.socket = broker->path;
    start_listening(broker, backlog);
}

static void stand_in_done(struct stand_in *broker) {
    (void)safe_close(broker->listen_fd);
    (void)unlink(broker->path);
    (void)rmdir(broker->folder);
    buffer_done(&broker->said);
}

static void record(const struct client_lease *lease, const struct lease_event *event, void *said) {
    if (lease_event_describe(lease, event, said) != LOG_DEBUG)
        buffer_putc(said, '\n');
}

static void submit(struct stand_in *broker, struct client_lease *lease) {
    *lease = CLIENT_LEASE_INIT;
    assert_int_equal(client_lease_open(lease, record, &broker->said), 0);
    client_lease_prepare(lease, &broker->options, NULL);
    client_lease_submit(lease);
}

/* One turn of an event loop, which relies on the lease's descriptor and deadline alone. */
static void turn(struct client_lease *lease) {
    usec_t limit_usec = now_usec(CLOCK_MONOTONIC) + PATIENCE_USEC;

    (void)poll(&(struct pollfd){client_lease_fd(lease), POLLIN, 0}, 1,
               poll_timeout_msec(MIN(client_lease_deadline(lease), limit_usec)));
    assert_true(now_usec(CLOCK_MONOTONIC) < limit_usec);
    client_lease_process(lease);
}

static void expect(struct wire *wire, enum message_op op) {
    _cleanup_json_ cJSON *message = NULL;

    assert_int_equal(wire_read(wire, &message), 1);
    assert_int_equal(message_op(message), op);
}

static struct wire accept_with(const struct stand_in *broker, enum message_op op) {
    struct wire wire = WIRE_INIT(accept4(broker->listen_fd, NULL, NULL, SOCK_CLOEXEC));

    expect(&wire, op);
    return wire;
}

static void answer(struct wire *wire, struct client_lease *lease, const char *json) {
    _cleanup_json_ cJSON *message = cJSON_Parse(json);

    assert_int_equal(wire_send(wire, message), 0);
    turn(lease);
}

TEST(one_thread_holds_many_leases_each_in_its_own_state) {
    _cleanup_(stand_in_done) struct stand_in broker;
    struct client_lease leases[N_LEASES];
    struct wire wires[N_LEASES];

    stand_in_start(&broker, N_LEASES);
    for (size_t i = 0; i < N_LEASES; i++)
        submit(&broker, &leases[i]);
    for (size_t i = 0; i < N_LEASES; i++)
        wires[i] = accept_with(&broker, MESSAGE_ACQUIRE);
    for (size_t i = 0; i < N_LEASES; i += 2)
        answer(&wires[i], &leases[i], "{\"op\":\"granted\",\"lease\":\"a-1\"}");

    for (size_t i = 0; i < N_LEASES; i++) {
        client_lease_process(&leases[i]);
        assert_int_equal(leases[i].state, i % 2 == 0 ? CLIENT_LEASE_HELD : CLIENT_LEASE_WAITING);
        assert_true(client_lease_deadline(&leases[i]) == USEC_INFINITY);
        client_lease_done(&leases[i]);
        wire_done(&wires[i]);
    }
}

TEST(a_full_backlog_delays_the_request_and_does_not_block) {
    _cleanup_(stand_in_done) struct stand_in broker;
    _cleanup_client_lease_ struct client_lease first = CLIENT_LEASE_INIT,
                                               second = CLIENT_LEASE_INIT;

    stand_in_start(&broker, 0);
    submit(&broker, &first);
    submit(&broker, &second);
    assert_int_equal(second.state, CLIENT_LEASE_WAITING);

    _cleanup_(wire_done) struct wire first_wire = accept_with(&broker, MESSAGE_ACQUIRE);
    turn(&second);
    _cleanup_(wire_done) struct wire wire = accept_with(&broker, MESSAGE_ACQUIRE);
    answer(&wire, &second, "{\"op\":\"granted\",\"lease\":\"a-2\"}");
    assert_int_equal(second.state, CLIENT_LEASE_HELD);
}

TEST(a_restart_keeps_the_descriptor_and_delivers_a_missed_signal) {
    _cleanup_(stand_in_done) struct stand_in broker;
    _cleanup_client_lease_ struct client_lease lease = CLIENT_LEASE_INIT;

    stand_in_start(&broker, 1);
    submit(&broker, &lease);
    int fd = client_lease_fd(&lease);
    _cleanup_(wire_done) struct wire wire = accept_with(&broker, MESSAGE_ACQUIRE);
    answer(&wire, &lease, "{\"op\":\"granted\",\"lease\":\"a-1\"}");

    wire_done(&wire);
    turn(&lease);
    client_lease_signal_members(&lease, 15);
    turn(&lease);
    wire = accept_with(&broker, MESSAGE_REATTACH);
    answer(&wire, &lease, "{\"op\":\"granted\",\"lease\":\"a-1\"}");

    expect(&wire, MESSAGE_SIGNAL);
    assert_int_equal(lease.state, CLIENT_LEASE_HELD);
    assert_int_equal(client_lease_fd(&lease), fd);
}

static void send_line(struct wire *wire, const char *json) {
    _cleanup_json_ cJSON *message = cJSON_Parse(json);

    assert_int_equal(wire_send(wire, message), 0);
}

TEST(a_grant_that_is_read_together_with_its_end_is_never_used) {
    static const char *const endings[] = {
        "{\"op\":\"releasing\"}", "{\"op\":\"freed\"}", "{\"op\":\"stuck\"}",
        "{\"op\":\"drain\",\"code\":\"stop\"}", "{\"op\":\"drain\",\"code\":\"max_time\"}"};

    for (size_t i = 0; i < ELEMENTSOF(endings); i++) {
        _cleanup_(stand_in_done) struct stand_in broker;
        _cleanup_client_lease_ struct client_lease lease = CLIENT_LEASE_INIT;

        stand_in_start(&broker, 1);
        submit(&broker, &lease);
        _cleanup_(wire_done) struct wire wire = accept_with(&broker, MESSAGE_ACQUIRE);
        send_line(&wire, "{\"op\":\"granted\",\"lease\":\"a-1\"}");
        answer(&wire, &lease, endings[i]);
        assert_int_equal(client_lease_exit_status(&lease), EXIT_NO_LEASE);
        assert_null(lease.grant);
    }
}

TEST(a_grant_from_a_broker_that_has_gone_waits_for_the_next_to_repeat_it) {
    _cleanup_(stand_in_done) struct stand_in broker;
    _cleanup_client_lease_ struct client_lease lease = CLIENT_LEASE_INIT;
    _cleanup_json_ cJSON *again = NULL;

    stand_in_start(&broker, 1);
    submit(&broker, &lease);
    _cleanup_(wire_done) struct wire wire = accept_with(&broker, MESSAGE_ACQUIRE);
    send_line(&wire, "{\"op\":\"granted\",\"lease\":\"a-1\"}");
    wire_done(&wire);
    turn(&lease);
    assert_int_equal(lease.state, CLIENT_LEASE_WAITING);

    turn(&lease);
    wire = WIRE_INIT(accept4(broker.listen_fd, NULL, NULL, SOCK_CLOEXEC));
    assert_int_equal(wire_read(&wire, &again), 1);
    assert_int_equal(message_op(again), MESSAGE_REATTACH);
    assert_string_equal(json_get_string(again, "lease", ""), "a-1");
    answer(&wire, &lease, "{\"op\":\"granted\",\"lease\":\"a-1\"}");
    assert_int_equal(lease.state, CLIENT_LEASE_HELD);
}

TEST(the_tail_of_a_long_queue_dials_again_later_than_its_head) {
    _cleanup_(stand_in_done) struct stand_in broker;
    _cleanup_client_lease_ struct client_lease lease = CLIENT_LEASE_INIT;

    stand_in_start(&broker, 1);
    submit(&broker, &lease);
    struct wire wire = accept_with(&broker, MESSAGE_ACQUIRE);
    answer(&wire, &lease, "{\"op\":\"waiting\",\"lease\":\"a-1\",\"position\":5000}");
    usec_t before = now_usec(CLOCK_MONOTONIC);
    wire_done(&wire);
    turn(&lease);
    assert_in_range(client_lease_deadline(&lease), before + USEC_PER_SEC,
                    now_usec(CLOCK_MONOTONIC) + BROKER_REDIAL_MAX_USEC);
}

TEST(a_refusal_is_known_by_its_code_whatever_its_wording) {
    _cleanup_(stand_in_done) struct stand_in broker;
    _cleanup_client_lease_ struct client_lease lease = CLIENT_LEASE_INIT;

    stand_in_start(&broker, 1);
    submit(&broker, &lease);
    _cleanup_(wire_done) struct wire wire = accept_with(&broker, MESSAGE_ACQUIRE);
    answer(&wire, &lease,
           "{\"op\":\"refused\",\"code\":\"timeout\",\"reason\":\"zu "
           "spaet\",\"wait_reason\":\"belegt\"}");

    assert_int_equal(lease.refusal, REFUSAL_TIMEOUT);
    assert_int_equal(client_lease_exit_status(&lease), EXIT_NO_LEASE);
    assert_string_equal(lease.reason.message, "belegt");
    assert_string_equal(buffer_string(&broker.said), "zu spaet\n");
}

TEST(a_grant_is_heard_while_an_overdue_broker_is_being_checked) {
    _cleanup_(stand_in_done) struct stand_in broker;
    _cleanup_client_lease_ struct client_lease lease = CLIENT_LEASE_INIT;

    stand_in_start(&broker, 1);
    broker.options.wait_usec = 0;
    submit(&broker, &lease);
    _cleanup_(wire_done) struct wire wire = accept_with(&broker, MESSAGE_ACQUIRE);
    turn(&lease);
    _cleanup_(wire_done) struct wire unanswered = accept_with(&broker, MESSAGE_EVENTS);

    answer(&wire, &lease, "{\"op\":\"granted\",\"lease\":\"a-1\"}");
    assert_int_equal(lease.state, CLIENT_LEASE_HELD);
    assert_true(client_lease_deadline(&lease) == USEC_INFINITY);
}

TEST(a_submission_waits_for_the_estimate) {
    _cleanup_(stand_in_done) struct stand_in broker;
    _cleanup_client_lease_ struct client_lease lease = CLIENT_LEASE_INIT;

    stand_in_start(&broker, 1);
    broker.options.model = "/proc/self/exe";
    submit(&broker, &lease);
    assert_int_equal(lease.state, CLIENT_LEASE_PREPARING);

    /* No berth-worker lies beside this test, so the request goes on without an estimate. */
    _cleanup_(wire_done) struct wire status = accept_with(&broker, MESSAGE_STATUS);
    answer(&status, &lease, "{\"op\":\"status\",\"status\":{}}");
    assert_non_null(startswith(buffer_string(&broker.said), "berth-worker is not beside"));
    _cleanup_(wire_done) struct wire wire = accept_with(&broker, MESSAGE_ACQUIRE);
    assert_int_equal(wire.n_fds, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_thread_holds_many_leases_each_in_its_own_state),
        cmocka_unit_test(a_full_backlog_delays_the_request_and_does_not_block),
        cmocka_unit_test(a_restart_keeps_the_descriptor_and_delivers_a_missed_signal),
        cmocka_unit_test(a_grant_that_is_read_together_with_its_end_is_never_used),
        cmocka_unit_test(a_grant_from_a_broker_that_has_gone_waits_for_the_next_to_repeat_it),
        cmocka_unit_test(the_tail_of_a_long_queue_dials_again_later_than_its_head),
        cmocka_unit_test(a_refusal_is_known_by_its_code_whatever_its_wording),
        cmocka_unit_test(a_grant_is_heard_while_an_overdue_broker_is_being_checked),
        cmocka_unit_test(a_submission_waits_for_the_estimate),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
