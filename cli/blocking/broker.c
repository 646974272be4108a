#include "cli/blocking/broker.h"

#include "cli/verbs/verbs.h"
#include "common/socket.h"
#include "common/text.h"

const struct option_spec client_option_specs[] = {
    {"json", NULL, option_bool, offsetof(struct client_options, json), "report as JSON", NULL},
    {"socket", "PATH", option_string, offsetof(struct client_options, socket),
     "the broker's socket; else $BERTH_SOCKET, the system broker's, then your own", NULL},
    {0},
};

char *broker_socket_path(const char *option) {
    _cleanup_free_ char *path = socket_path_client(option), *folder = NULL, *absolute = NULL;
    struct sockaddr_un address;

    if (path && path[0] != '/' && (folder = get_current_dir_name()))
        absolute = text_format("%s/%s", folder, path);
    return absolute && socket_address(absolute, &address) == 0 ? TAKE_PTR(absolute)
                                                               : TAKE_PTR(path);
}

int broker_connect(const char *socket_option, struct wire *ret) {
    _cleanup_free_ char *path = socket_path_client(socket_option);
    if (!path) {
        (void)log_oom();
        return EXIT_FAILURE;
    }

    int fd = socket_connect(path);
    if (fd >= 0) {
        *ret = WIRE_INIT(fd);
        return 0;
    }

    if (fd == -ENOENT || fd == -ECONNREFUSED)
        log_error("no broker is listening at %s; start one with \"berthd\", or as a service with "
                  "\"berthctl service install\"",
                  path);
    else if (fd == -EACCES)
        log_error("you may not use the broker at %s; join the group that owns that socket, then "
                  "log in again",
                  path);
    else
        (void)log_error_errno(fd, "cannot reach the broker at %s: %m", path);
    return EXIT_NO_BROKER;
}

int broker_receive(struct wire *wire, usec_t timeout_usec, cJSON **ret) {
    _cleanup_json_ cJSON *message = NULL;

    int r = wire_receive(wire, saturating_add(now_usec(CLOCK_MONOTONIC), timeout_usec), &message);
    if (r == -ECONNRESET)
        log_error("the broker closed the connection without an answer");
    else if (r < 0)
        (void)log_error_errno(r, "no answer from the broker: %m");
    if (r < 0)
        return EXIT_NO_BROKER;

    if (message_op(message) == MESSAGE_REFUSED) {
        log_error("%s", json_get_string(message, "reason", "refused"));
        return EXIT_FAILURE;
    }
    *ret = TAKE_PTR(message);
    return 0;
}

int broker_ask(const char *socket_option, const cJSON *request, usec_t timeout_usec, cJSON **ret) {
    _cleanup_(wire_done) struct wire wire = WIRE_INIT(-EBADF);

    int status = broker_connect(socket_option, &wire);
    if (status != 0)
        return status;

    /* A broker that is over a limit says so and hangs up, maybe before we have written. */
    int r = wire_send(&wire, request);
    if (r < 0 && r != -EPIPE) {
        (void)log_error_errno(r, "cannot write to the broker: %m");
        return EXIT_NO_BROKER;
    }
    return broker_receive(&wire, timeout_usec, ret);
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

bool broker_is_responsive(const char *socket_path, usec_t timeout_usec) {
    _cleanup_(wire_done) struct wire wire = WIRE_INIT(socket_connect(socket_path));
    _cleanup_json_ cJSON *request = message_new(MESSAGE_EVENTS), *reply = NULL;

    /* The cheapest question there is: its whole answer is a hang-up. */
    json_set_u64(request, "since", UINT64_C(1) << 52);
    return wire.fd < 0 || wire_send(&wire, request) < 0 ||
           wire_receive(&wire, now_usec(CLOCK_MONOTONIC) + timeout_usec, &reply) != -ETIMEDOUT;
}
