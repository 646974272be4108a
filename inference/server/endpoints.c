#include "inference/server/endpoints.h"

#include <signal.h>

#include "common/array.h"
#include "inference/device/device.h"

int request_read_fields(struct api_request *request, const struct json_field *fields,
                        void *target) {
    struct error error;

    for (; fields->key; fields++)
        if (json_read_fields(request->json, (struct json_field[]){*fields, {0}}, target, &error) <
            0)
            return api_reject(request, fields->key, "%s", error.message);
    return 0;
}

int request_read_tokens(const struct service *service, struct api_request *request,
                        const char *parameter, const cJSON *ids, struct tokens *out) {
    uint32_t n_vocabulary = model_info(service->model)->n_vocabulary;
    const cJSON *id;

    cJSON_ArrayForEach(id, ids) {
        if (!cJSON_IsNumber(id) || id->valuedouble != id->valueint ||
            (uint32_t)id->valueint >= n_vocabulary)
            return api_reject(request, parameter, "%s must hold token ids from 0 to %u", parameter,
                              n_vocabulary - 1);
        if (tokens_append(out, id->valueint) < 0)
            return -ENOMEM;
    }
    return 0;
}

int service_encode(const struct service *service, const struct prompt *prompt, struct tokens *out) {
    const struct tokenizer_info *info = tokenizer_info(service->tokenizer);

    int r = info->add_bos ? tokens_append(out, info->bos) : 0;
    r = r ?: tokenizer_encode_prompt(service->tokenizer, prompt, out);
    if (r == 0 && info->add_bos && out->count > 1 && out->ids[1] == info->bos)
        ARRAY_REMOVE(out->ids, out->count, 0);
    return r;
}

int request_check_length(const struct service *service, struct api_request *request,
                         const char *parameter, const struct tokens *tokens, size_t n_spare) {
    uint32_t context_length = engine_context_length(service->engine);

    if (tokens->count == 0)
        return api_reject(request, parameter, "%s is empty", parameter);
    /* Agents know this error by its code or by its first words, and shorten the conversation. */
    if (tokens->count + n_spare > context_length)
        return api_reply_error(request, MHD_HTTP_BAD_REQUEST, "context_length_exceeded", parameter,
                               "This model's maximum context length is %u tokens, and the prompt "
                               "takes %zu; shorten it, or start the model with a larger --context",
                               context_length, tokens->count);
    return 0;
}

static int request_fail(const struct service *service, struct api_request *request, int code) {
    bool faulted = service->device && device_has_faulted(service->device);

    /* The client may answer by ending the lease, and the broker has yet to hear of the fault. */
    if (faulted)
        (void)signal(SIGTERM, SIG_IGN);
    if (code != -ECANCELED)
        log_error("%s: %s", request->path, service->failure.message);
    return api_reply_error(request, MHD_HTTP_INTERNAL_SERVER_ERROR, faulted ? "gpu_fault" : NULL,
                           NULL, "%s", service->failure.message);
}

int request_run_task(struct service *service, struct api_request *request, struct task *task) {
    scheduler_submit(service->scheduler, task);
    while (!task->ended)
        if (api_request_abandoned(request))
            scheduler_cancel(service->scheduler, task);
        else
            scheduler_step(service->scheduler);

    if (task->status == 0)
        return 0;
    service->failure = task->error;
    return request_fail(service, request, task->status);
}
