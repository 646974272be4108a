#include "gateway/routes/port.h"

#include "common/api/models.h"
#include "common/text.h"

static int reply_from_list(struct api_request *request, struct front *front,
                           int (*reply)(struct api_request *, const cJSON *)) {
    pthread_mutex_lock(&front->lock);
    int r = reply(request, front->model_list);
    pthread_mutex_unlock(&front->lock);
    return r;
}

static int handle_models(struct api_request *request, void *front) {
    return reply_from_list(request, front, api_reply_models);
}

static int handle_slots(struct api_request *request, void *front) {
    return reply_from_list(request, front, api_reply_slots);
}

static const struct api_route routes[] = {
    {"GET", "/health", API_PUBLIC, api_reply_health},
    {"GET", "/slots", API_AT_ONCE, handle_slots},
    {"GET", "/v1/models", API_AT_ONCE, handle_models},
    {"GET", "/v1/models/", API_AT_ONCE, handle_models},
    {"POST", "/v1/chat/completions", API_QUEUED, NULL},
    {"POST", "/v1/completions", API_QUEUED, NULL},
    {"POST", "/v1/embeddings", API_QUEUED, NULL},
    {"POST", "/apply-template", API_QUEUED, NULL},
    {0},
};

int front_open(struct front *front, const char *address, const char *key, const char *model_path,
               struct error *error) {
    struct http_listener listener;

    front->model_id = api_model_id(model_path);
    if (!front->model_id)
        return error_oom(error);
    front->model_list = api_model_list(front->model_id);

    front->key = isempty(key) ? front->made_key : key;
    int r = isempty(key) ? key_generate(front->made_key) : 0;
    if (r < 0)
        return error_set(error, r, "cannot make a key: %m");

    r = http_listen(address, &listener, error);
    if (r < 0)
        return r == -EADDRINUSE
                   ? error_set(error, r, "%s; choose another with --listen", error->message)
                   : r;
    if (!listener.loopback)
        log_warning("%s is open to the network, and HTTP carries the key and the text in the clear",
                    listener.authority);

    (void)snprintf(front->url, sizeof(front->url), "http://%s/v1", listener.authority);
    return api_server_new(&listener, front->key, routes, front, &front->server, error);
}

void front_done(struct front *front) {
    api_server_free(TAKE_PTR(front->server));
    cJSON_Delete(TAKE_PTR(front->model_list));
    free(TAKE_PTR(front->model_id));
}

void front_set_model_list(struct front *front, cJSON *list) {
    pthread_mutex_lock(&front->lock);
    cJSON_Delete(front->model_list);
    front->model_list = list;
    pthread_mutex_unlock(&front->lock);
}
