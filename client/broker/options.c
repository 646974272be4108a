#include "client/broker/options.h"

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
