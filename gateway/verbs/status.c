#include "gateway/verbs/status.h"

#include <poll.h>

#include "client/broker/query.h"
#include "common/protocol.h"

int broker_status(const struct client_options *options, cJSON **ret, struct error *error) {
    _cleanup_free_ char *path = broker_socket_path(options->socket);
    _cleanup_broker_query_ struct broker_query query = BROKER_QUERY_INIT;
    _cleanup_json_ cJSON *request = message_new(MESSAGE_STATUS), *reply = NULL;

    int r = path ? broker_query_start(&query, path, request, BROKER_TIMEOUT_USEC, -EBADF, error)
                 : error_oom(error);
    while (r == 0) {
        (void)poll(&(struct pollfd){broker_query_fd(&query), POLLIN, 0}, 1,
                   poll_timeout_msec(broker_query_deadline(&query)));
        r = broker_query_process(&query, &reply, error);
    }
    if (r < 0)
        return r;
    *ret = cJSON_DetachItemFromObjectCaseSensitive(reply, "status");
    return 0;
}
