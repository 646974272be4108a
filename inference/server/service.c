#include "inference/server/service.h"

#include <poll.h>

#include "common/api/models.h"
#include "inference/device/describe.h"
#include "inference/server/endpoints.h"

static int endpoint_models(struct api_request *request, void *userdata) {
    return api_reply_models(request, ((const struct service *)userdata)->model_list);
}

static int endpoint_slots(struct api_request *request, void *userdata) {
    return api_reply_slots(request, ((const struct service *)userdata)->model_list);
}

static const struct api_route routes[] = {
    {"GET", "/health", API_PUBLIC, api_reply_health},
    {"GET", "/slots", API_AT_ONCE, endpoint_slots},
    {"GET", "/v1/models", API_AT_ONCE, endpoint_models},
    {"GET", "/v1/models/", API_AT_ONCE, endpoint_models},
    {"POST", "/v1/chat/completions", API_QUEUED, endpoint_chat},
    {"POST", "/v1/completions", API_QUEUED, endpoint_completions},
    {"POST", "/v1/embeddings", API_QUEUED, endpoint_embeddings},
    {"POST", "/apply-template", API_QUEUED, endpoint_apply_template},
    {0},
};

/* The names that llama-server has for the same facts are used here too. */
static void describe_model(const struct service *service, cJSON *meta) {
    const struct model_info *info = model_info(service->model);

    json_set_string(meta, "architecture", info->architecture);
    json_set_u64(meta, "n_ctx", engine_context_length(service->engine));
    json_set_u64(meta, "n_ctx_train", info->trained_context_length);
    json_set_u64(meta, "n_vocab", info->n_vocabulary);
    json_set_u64(meta, "n_embd", info->width);
    json_set_u64(meta, "n_params", info->n_parameters);
    json_set_u64(meta, "size", info->weight_bytes);
    json_set_bool(meta, "chat_template", chat_info(service->chat)->has_template);
    json_set_bool(meta, "tools", chat_info(service->chat)->calls_tools);
}

int service_start(struct service *service, struct http_listener *listener, const char *key,
                  struct error *error) {
    cJSON *list = service->model_list = api_model_list(service->model_id);

    json_set(list, "device", device_describe(service->device));
    if (service->engine)
        describe_model(service,
                       json_set_object(cJSON_GetArrayItem(json_get(list, "data"), 0), "meta"));
    return api_server_new(listener, key, routes, service, &service->server, error);
}

static int answer(struct service *service, struct api_request *request) {
    if (!service->engine)
        return api_reply_error(request, MHD_HTTP_NOT_FOUND, "model_not_found", "model",
                               "this lease has no model; ask for one with --model");
    return request->route->handle(request, service);
}

int service_run(struct service *service, struct error *error) {
    while (!service->device || !device_has_faulted(service->device)) {
        struct api_request *request = api_server_next(service->server);

        if (request) {
            api_request_finish(request, answer(service, request));
        } else {
            (void)poll(&(struct pollfd){api_server_fd(service->server), POLLIN, 0}, 1, -1);
            api_server_acknowledge(service->server);
        }
    }
    return error_set(error, EIO, "%s", service->failure.message);
}

void service_stop(struct service *service) {
    api_server_free(TAKE_PTR(service->server));
    cJSON_Delete(TAKE_PTR(service->model_list));
}
