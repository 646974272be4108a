/* The API server and the HTTP client, talking to each other in one thread. */

#include <poll.h>

#include "common/api/server.h"
#include "common/http/client.h"
#include "common/text.h"
#include "tests/unit/test.h"

#define KEY "key"
#define PATIENCE_USEC (60 * USEC_PER_SEC)

static bool authorize_anybody(_unused_ const struct http_exchange *exchange,
                              _unused_ const char *key) {
    return true;
}

static void write_bare_error(const struct api_error *error, cJSON *out) {
    json_set_string(out, "bare", error->message);
}

static void write_line(_unused_ const char *name, const char *data, struct buffer *out) {
    buffer_printf(out, "%s\n", data);
}

static const struct api_dialect lines = {authorize_anybody, "", write_bare_error,
                                         "application/x-ndjson", write_line};

static int answer_count(struct api_request *request, const struct api_status *status) {
    _cleanup_free_ char *text = text_format("%zu", status->n_requests);
    return api_reply(request, HTTP_OK, text);
}

static const struct api_route routes[] = {
    {"POST", "/queue", &api_dialect_openai, .action = API_ACTION_CHAT},
    {"POST", "/stream", &api_dialect_anthropic, .action = API_ACTION_MESSAGE, .can_stream = true},
    {"GET", "/queue", &api_dialect_openai, .answer = answer_count},
    {"POST", "/lines", &lines, .action = API_ACTION_CHAT},
    {0},
};

struct rig {
    struct http_listener listener;
    struct api_server *server;
    struct http_client *client;
    usec_t end_usec;
};

struct query {
    struct http_transfer *transfer;
    struct buffer reply;
};

static int set_up(void **state) {
    struct rig *rig = *state = calloc(1, sizeof(*rig));

    rig->end_usec = now_usec(CLOCK_MONOTONIC) + PATIENCE_USEC;
    return http_listen("0", &rig->listener, NULL)
               ?: api_server_new(&rig->listener, (struct api_server_options){KEY, routes},
                                 &rig->server, NULL)
               ?: http_client_new(&rig->client, NULL);
}

static int tear_down(void **state) {
    struct rig *rig = *state;

    http_client_free(rig->client);
    api_server_free(rig->server);
    free(rig);
    return 0;
}

static void turn(const struct rig *rig) {
    struct http_server *http = api_server_http(rig->server);
    struct pollfd fds[] = {{http_server_fd(http), POLLIN, 0},
                           {http_client_fd(rig->client), POLLIN, 0}};
    usec_t deadline_usec = MIN(http_server_deadline(http), http_client_deadline(rig->client));

    (void)poll(fds, ELEMENTSOF(fds), poll_timeout_msec(MIN(deadline_usec, rig->end_usec)));
    assert_true(now_usec(CLOCK_MONOTONIC) < rig->end_usec);
    http_client_process(rig->client);
    http_server_process(http);
}

static void query_start(const struct rig *rig, struct query *query, const char *path,
                        const char *key, const char *body) {
    _cleanup_free_ char *url = text_format("http://%s%s", rig->listener.authority, path);

    *query = (struct query){0};
    assert_int_equal(http_transfer_start(rig->client,
                                         &(struct http_request){url, .body = body, .key = key},
                                         &query->reply, &query->transfer, NULL),
                     0);
}

static void query_done(struct query *query) {
    http_transfer_free(query->transfer);
    buffer_done(&query->reply);
}

static void query_expect(const struct rig *rig, struct query *query, int status, const char *text) {
    while (http_transfer_result(query->transfer, NULL) == -EINPROGRESS)
        turn(rig);
    assert_int_equal(http_transfer_result(query->transfer, NULL), status);
    if (text)
        assert_string_equal(buffer_string(&query->reply), text);
    query_done(query);
}

static void expect(const struct rig *rig, const char *path, const char *key, const char *body,
                   int status, const char *text) {
    struct query query;

    query_start(rig, &query, path, key, body);
    query_expect(rig, &query, status, text);
}

static struct api_pending *submit(const struct rig *rig, struct query *query, const char *path) {
    struct api_pending *pending;

    query_start(rig, query, path, KEY, "{}");
    while (!(pending = api_server_take(rig->server)))
        turn(rig);
    return pending;
}

static void wait_for_count(const struct rig *rig, const char *count) {
    for (bool is_reached = false; !is_reached;) {
        struct query query;

        query_start(rig, &query, "/queue", KEY, NULL);
        while (http_transfer_result(query.transfer, NULL) == -EINPROGRESS)
            turn(rig);
        is_reached = streq(buffer_string(&query.reply), count);
        query_done(&query);
    }
}

TEST(several_requests_are_open_at_once) {
    const struct rig *rig = *state;
    struct query first, second;
    struct api_pending *slow = submit(rig, &first, "/queue"),
                       *quick = submit(rig, &second, "/queue");

    expect(rig, "/queue", KEY, NULL, HTTP_OK, "2");
    assert_int_equal(api_stream(&slow->request, "start", "1"), 0);
    while (first.reply.size == 0)
        turn(rig);

    api_pending_finish(quick, api_reply(&quick->request, HTTP_OK, "{}"));
    query_expect(rig, &second, HTTP_OK, "{}");
    api_pending_finish(slow, api_stream(&slow->request, NULL, "2"));
    query_expect(rig, &first, HTTP_OK, "event: start\ndata: 1\n\ndata: 2\n\n");
    expect(rig, "/queue", KEY, NULL, HTTP_OK, "0");
}

TEST(each_route_speaks_its_own_dialect) {
    const struct rig *rig = *state;
    struct query query;

    expect(rig, "/queue", NULL, "{}", HTTP_UNAUTHORIZED, NULL);
    expect(rig, "/lines", NULL, "[", HTTP_BAD_REQUEST,
           "{\"bare\":\"the request is not a valid JSON object\"}");
    expect(rig, "/lines", NULL, NULL, HTTP_METHOD_NOT_ALLOWED, "{\"bare\":\"/lines takes POST\"}");

    struct api_pending *pending = submit(rig, &query, "/lines");
    assert_int_equal(api_stream(&pending->request, NULL, "1"), 0);
    api_pending_finish(pending, api_reject(&pending->request, NULL, "no"));
    while (query.reply.size == 0)
        turn(rig);
    assert_string_equal(http_headers_find(http_transfer_headers(query.transfer), "Content-Type"),
                        "application/x-ndjson");
    query_expect(rig, &query, HTTP_OK, "1\n{\"bare\":\"no\"}\n");
}

TEST(a_queued_request_leaves_with_its_client_and_a_taken_one_does_not) {
    const struct rig *rig = *state;
    struct query taken, queued;

    struct api_pending *pending = submit(rig, &taken, "/queue");
    query_start(rig, &queued, "/queue", KEY, "{}");
    wait_for_count(rig, "2");

    query_done(&taken);
    query_done(&queued);
    while (!api_request_is_abandoned(&pending->request))
        turn(rig);
    wait_for_count(rig, "1");
    assert_null(api_server_take(rig->server));
    api_pending_finish(pending, 0);
}

TEST(a_stream_that_has_waited_in_silence_gets_a_heartbeat) {
    const struct rig *rig = *state;
    struct query stream, whole;

    struct api_pending *plain = submit(rig, &whole, "/stream");
    query_start(rig, &stream, "/stream", KEY, "{\"stream\": true}");
    wait_for_count(rig, "2");

    usec_t now = now_usec(CLOCK_MONOTONIC);
    api_server_beat(rig->server, plain->arrived_usec + 14 * USEC_PER_SEC);
    api_server_beat(rig->server, now + 15 * USEC_PER_SEC);
    api_server_beat(rig->server, now + 15 * USEC_PER_SEC - 1);
    assert_false(api_pending_needs_beat(plain, now + 15 * USEC_PER_SEC));

    api_pending_finish(api_server_take(rig->server), 0);
    query_expect(rig, &stream, HTTP_OK, "event: ping\ndata: {\"type\":\"ping\"}\n\n");
    api_pending_refuse_stopping(plain);
    query_expect(rig, &whole, HTTP_UNAVAILABLE, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(several_requests_are_open_at_once, set_up, tear_down),
        cmocka_unit_test_setup_teardown(each_route_speaks_its_own_dialect, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_stream_that_has_waited_in_silence_gets_a_heartbeat,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(
            a_queued_request_leaves_with_its_client_and_a_taken_one_does_not, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
