#include "gateway/relay/dialects.h"

#include "gateway/relay/responses.h"

static int beat_with_comment(_unused_ struct relay *relay, struct api_request *request) {
    static const char comment[] = ": keep-alive\n\n";

    return api_stream_bytes(request, comment, sizeof(comment) - 1);
}

static int beat_with_ping(_unused_ struct relay *relay, struct api_request *request) {
    return api_stream(request, "ping", "{\"type\":\"ping\"}");
}

struct relay *relay_new_for_dialect(const struct api_dialect *dialect) {
    static const struct relay_kind openai = {.beat = beat_with_comment},
                                   anthropic = {.beat = beat_with_ping};

    if (dialect == &api_dialect_responses)
        return relay_new(&responses_relay_kind, sizeof(struct responses_relay));
    return relay_new(dialect == &api_dialect_anthropic ? &anthropic : &openai,
                     sizeof(struct relay));
}
