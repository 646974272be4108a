#include "gateway/routes/table.h"

#include <fnmatch.h>

#include "common/text.h"
#include "gateway/ollama/dialect.h"
#include "gateway/routes/models.h"
#include "gateway/routes/ollama.h"
#include "gateway/routes/pass.h"

#define OPENAI (&api_dialect_openai)
#define OLLAMA (&api_dialect_ollama)

static const struct route routes[] = {
    {"GET", "/health", OPENAI, answer_health, .is_public = true},
    {"GET", "/slots", OPENAI, answer_slots},
    {"GET", "/models", OPENAI, answer_model_list},
    {"GET", "/v1/models", OPENAI, answer_model_list},
    {"GET", "/v1/models/*", OPENAI, answer_model},
    {"GET", "/logs/*", OPENAI, answer_log},
    {"POST", "/models/load", OPENAI, answer_manage, ROUTE_BODY_JSON, PROXY_LOAD},
    {"POST", "/models/unload", OPENAI, answer_manage, ROUTE_BODY_JSON, PROXY_UNLOAD},

    {"POST", "/v1/chat/completions", OPENAI, answer_by_model, ROUTE_BODY_JSON, PASS_STREAMABLE},
    {"POST", "/v1/completions", OPENAI, answer_by_model, ROUTE_BODY_JSON, PASS_STREAMABLE},
    {"POST", "/v1/responses", &api_dialect_responses, answer_by_model, ROUTE_BODY_JSON,
     PASS_STREAMABLE},
    {"POST", "/v1/messages", &api_dialect_anthropic, answer_by_model, ROUTE_BODY_JSON,
     PASS_STREAMABLE},
    {"POST", "/v1/messages/count_tokens", &api_dialect_anthropic, answer_token_count,
     ROUTE_BODY_JSON},
    {"POST", "/v1/embeddings", OPENAI, answer_by_model, ROUTE_BODY_JSON},
    {"POST", "/v1/moderations", OPENAI, answer_by_model, ROUTE_BODY_JSON},
    {"POST", "/v1/rerank*", OPENAI, answer_by_model, ROUTE_BODY_JSON},
    {"POST", "/v1/audio/*", OPENAI, answer_by_model, ROUTE_BODY_UPLOAD},
    {"POST", "/v1/images/*", OPENAI, answer_by_model, ROUTE_BODY_UPLOAD},
    {"GET", "/v1/audio/voices", OPENAI, answer_by_model},

    /* llama-server's, whisper-server's and the image servers' own */
    {"POST", "/apply-template", OPENAI, answer_by_model, ROUTE_BODY_JSON},
    {"POST", "/completion", OPENAI, answer_by_model, ROUTE_BODY_JSON, PASS_STREAMABLE},
    {"POST", "/infill", OPENAI, answer_by_model, ROUTE_BODY_JSON, PASS_STREAMABLE},
    {"POST", "/rerank*", OPENAI, answer_by_model, ROUTE_BODY_JSON},
    {"POST", "/tokenize", OPENAI, answer_by_model, ROUTE_BODY_JSON},
    {"POST", "/detokenize", OPENAI, answer_by_model, ROUTE_BODY_JSON},
    {"GET", "/props", OPENAI, answer_if_loaded},
    {"POST", "/inference", OPENAI, answer_by_model, ROUTE_BODY_UPLOAD},
    {"POST", "/sdapi/*", OPENAI, answer_by_model, ROUTE_BODY_JSON},
    {NULL, "/upstream/*", OPENAI, answer_upstream, ROUTE_BODY_ANY},

    {"GET", "/", OLLAMA, answer_ollama_root},
    {"GET", "/api/version", OLLAMA, answer_ollama_version},
    {"GET", "/api/tags", OLLAMA, answer_ollama_list, .variant = false},
    {"GET", "/api/ps", OLLAMA, answer_ollama_list, .variant = true},
    {"POST", "/api/show", OLLAMA, answer_ollama_show, ROUTE_BODY_JSON},
    {"POST", "/api/pull", OLLAMA, answer_ollama_pull, ROUTE_BODY_JSON},
    {"POST", "/api/chat", OLLAMA, answer_ollama_model, ROUTE_BODY_JSON, OLLAMA_CHAT},
    {"POST", "/api/generate", OLLAMA, answer_ollama_model, ROUTE_BODY_JSON, OLLAMA_GENERATE},
    {"POST", "/api/embed", OLLAMA, answer_ollama_model, ROUTE_BODY_JSON, OLLAMA_EMBED},
    {"POST", "/api/embeddings", OLLAMA, answer_ollama_model, ROUTE_BODY_JSON, OLLAMA_EMBEDDINGS},
    {NULL, "/api/create", OLLAMA, answer_ollama_unsupported},
    {NULL, "/api/copy", OLLAMA, answer_ollama_unsupported},
    {NULL, "/api/push", OLLAMA, answer_ollama_unsupported},
    {NULL, "/api/delete", OLLAMA, answer_ollama_unsupported},
};

bool route_takes(const struct route *route, const char *method) {
    return !route->method || streq(route->method, streq(method, "HEAD") ? "GET" : method);
}

const struct route *route_find(const char *method, const char *path) {
    const struct route *other_method = NULL;

    for (const struct route *route = routes; route < routes + ELEMENTSOF(routes); route++) {
        if (fnmatch(route->path, path, 0) != 0)
            continue;
        if (route_takes(route, method))
            return route;
        other_method = other_method ?: route;
    }
    return other_method;
}
