#include "gateway/relay/dialects.h"

#include "gateway/relay/responses.h"

static int beat(_unused_ struct relay *relay, struct api_request *request) {
    return api_stream_heartbeat(request);
}

struct relay *relay_new_for_dialect(const struct api_dialect *dialect) {
    static const struct relay_kind plain = {.beat = beat};

    if (dialect == &api_dialect_responses)
        return relay_new(&responses_relay_kind, sizeof(struct responses_relay));
    return relay_new(&plain, sizeof(struct relay));
}
