#include "gateway/routes/port.h"

#include "common/api/models.h"
#include "common/text.h"

int gateway_port_open(struct gateway_port *port, const char *address, const char *key,
                      const char *model_id, struct error *error) {
    struct http_listener listener;

    int r = isempty(key) ? key_generate(port->made_key) : 0;
    if (r < 0)
        return error_set(error, r, "cannot make a key: %m");

    r = http_listen(address, &listener, error);
    if (r == -EADDRINUSE)
        return error_set(error, r, "%s; choose another with --listen", error->message);
    if (r < 0)
        return r;
    if (!listener.loopback)
        log_warning("%s is open to the network, and HTTP carries the key and the text in the clear",
                    listener.authority);
    (void)snprintf(port->url, sizeof(port->url), "http://%s/v1", listener.authority);

    const struct api_server_options options = {
        .key = isempty(key) ? port->made_key : key,
        .routes = api_routes,
        .model_list = api_model_list(model_id),
    };
    return api_server_new(&listener, options, &port->server, error);
}

void gateway_port_done(struct gateway_port *port) {
    api_server_free(TAKE_PTR(port->server));
}
