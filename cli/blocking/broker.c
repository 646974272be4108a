#include "cli/blocking/broker.h"

#include "cli/blocking/wait.h"
#include "common/socket.h"

int broker_await(struct broker_query *query, cJSON **ret, struct error *error) {
    int r;

    while ((r = broker_query_process(query, ret, error)) == 0)
        (void)WAIT_FOR(broker_query_deadline(query), broker_query_fd(query));
    return MIN(r, 0);
}

int broker_failure(int r, const struct error *error) {
    log_error("%s", error->message);
    return r == -EREMOTEIO || r == -ENOMEM ? EXIT_FAILURE : EXIT_NO_BROKER;
}

/* `ret_fds` may be NULL. */
static int ask(const char *socket_option, const cJSON *request, usec_t timeout_usec, cJSON **ret,
               int *ret_fds, size_t *ret_n_fds) {
    _cleanup_free_ char *path = socket_path_client(socket_option);
    _cleanup_broker_query_ struct broker_query query = BROKER_QUERY_INIT;
    struct error error;

    int r = path ? broker_query_start(&query, path, request, timeout_usec, -EBADF, &error)
                 : error_oom(&error);
    if (r >= 0)
        r = broker_await(&query, ret, &error);
    if (r < 0)
        return broker_failure(r, &error);

    if (ret_fds)
        *ret_n_fds = wire_take_fds(&query.connection.wire, ret_fds);
    return 0;
}

int broker_ask(const char *socket_option, const cJSON *request, usec_t timeout_usec, cJSON **ret) {
    return ask(socket_option, request, timeout_usec, ret, NULL, NULL);
}

int broker_ask_for_fds(const char *socket_option, const cJSON *request,
                       int ret_fds[static WIRE_FDS_MAX], size_t *ret_n_fds) {
    _cleanup_json_ cJSON *reply = NULL;

    return ask(socket_option, request, BROKER_TIMEOUT_USEC, &reply, ret_fds, ret_n_fds);
}

int broker_status(const char *socket_option, cJSON **ret) {
    _cleanup_json_ cJSON *request = message_new(MESSAGE_STATUS), *reply = NULL;

    int status = broker_ask(socket_option, request, BROKER_TIMEOUT_USEC, &reply);
    if (status != 0)
        return status;

    *ret = cJSON_DetachItemFromObjectCaseSensitive(reply, "status");
    if (!*ret) {
        log_error("the broker's answer holds no status");
        return EXIT_NO_BROKER;
    }
    return 0;
}
