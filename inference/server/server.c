#include "inference/server/server.h"

#include <signal.h>

#include "inference/server/anthropic/anthropic.h"
#include "inference/server/openai/openai.h"
#include "inference/server/responses/responses.h"

/* A job may be waiting for the card, so saving stops after this long. */
#define SAVE_TIME_MAX_USEC (4 * USEC_PER_SEC)

static int save_cache(const struct service *service, struct api_request *request,
                      _unused_ struct answer **ret) {
    usec_t deadline_usec = now_usec(CLOCK_MONOTONIC) + SAVE_TIME_MAX_USEC;
    struct error error;

    if (scheduler_save(service->scheduler, deadline_usec, &error) < 0)
        return api_reply_error(request, HTTP_INTERNAL_ERROR, NULL, NULL, "%s", error.message);
    return api_reply(request, HTTP_OK, "{\"status\":\"ok\"}");
}

static route_handler *const handlers[] = {
    [API_ACTION_CHAT] = openai_chat,
    [API_ACTION_SHOW_PROMPT] = openai_show_prompt,
    [API_ACTION_COMPLETE_TEXT] = openai_complete_text,
    [API_ACTION_EMBED] = openai_embed,
    [API_ACTION_MESSAGE] = anthropic_message,
    [API_ACTION_COUNT_TOKENS] = anthropic_count_tokens,
    [API_ACTION_RESPOND] = responses_create,
    [API_ACTION_SAVE_CACHE] = save_cache,
};

struct open_request {
    struct api_pending *pending; /* NULL if the slot is free */
    struct answer *answer;
};

int server_start(const struct service *service, struct http_listener *listener, const char *key,
                 struct api_server **ret, struct error *error) {
    const struct api_server_options options = {key, api_routes, service_describe(service)};
    _cleanup_(api_server_freep) struct api_server *server = NULL;

    int r = api_server_new(listener, options, &server, error);
    if (r < 0)
        return r;
    r = http_server_start_thread(api_server_http(server));
    if (r < 0)
        return error_set(error, r, "cannot start a thread: %m");

    *ret = TAKE_PTR(server);
    return 0;
}

static bool has_faulted(const struct service *service) {
    return service->device && device_has_faulted(service->device);
}

static int call_handler(const struct service *service, struct api_pending *pending,
                        struct answer **ret) {
    if (!service->engine)
        return api_reply_error(&pending->request, HTTP_NOT_FOUND, "model_not_found", "model",
                               "this lease has no model; ask for one with --model");
    if (model_info(service->model)->is_encoder && pending->route->action != API_ACTION_EMBED &&
        pending->route->action != API_ACTION_SAVE_CACHE)
        return api_reply_error(
            &pending->request, HTTP_BAD_REQUEST, "model_not_supported", "model",
            "this is an embedding model, which cannot write text; use /v1/embeddings");

    int r = api_request_parse(&pending->request);
    buffer_done(&pending->request.exchange->body);
    return r ?: handlers[pending->route->action](service, &pending->request, ret);
}

/* Takes requests from the queue until one needs the model. */
static void fill_slot(const struct service *service, struct api_server *server,
                      struct open_request *slot) {
    for (struct api_pending *pending; !slot->pending && (pending = api_server_take(server));) {
        struct answer *answer = NULL;

        int r = call_handler(service, pending, &answer);
        if (answer) {
            *slot = (struct open_request){pending, answer};
            scheduler_submit(service->scheduler, answer->task);
        } else {
            api_pending_finish(pending, r);
        }
    }
}

static int reply_task_failure(const struct service *service, struct api_request *request,
                              const struct task *task) {
    /* The client may react by ending the lease, and the broker would then send SIGTERM before this
     * process has told it of the fault. */
    if (has_faulted(service))
        (void)signal(SIGTERM, SIG_IGN);
    if (task->status != -ECANCELED)
        log_error("%s: %s", request->exchange->path, task->error.message);
    return api_reply_error(request, HTTP_INTERNAL_ERROR, has_faulted(service) ? "gpu_fault" : NULL,
                           NULL, "%s", task->error.message);
}

/* Acts on a request whose task has ended or whose client has gone. A task's failure is copied to
 * `error`. */
static void review_slot(const struct service *service, struct open_request *slot,
                        struct error *error) {
    struct answer *answer = slot->answer;
    struct task *task = answer->task;
    int r;

    if (api_request_is_abandoned(&slot->pending->request))
        scheduler_cancel(service->scheduler, task);
    if (!task->ended)
        return;

    if (task->status < 0) {
        *error = task->error;
        r = reply_task_failure(service, &slot->pending->request, task);
    } else {
        r = answer->on_task_done(answer);
    }
    if (r == ANSWER_WAITS)
        return;
    if (r > 0) {
        scheduler_submit(service->scheduler, answer->task);
        return;
    }
    answer->free(answer);
    api_pending_finish(TAKE_PTR(slot->pending), r);
}

/* A stream is silent while it waits for a slot, and while a long prompt is evaluated. */
static void send_heartbeats(struct api_server *server, const struct open_request *slots,
                            const struct open_request *end, usec_t now) {
    api_server_beat(server, now);
    for (const struct open_request *slot = slots; slot < end; slot++)
        if (slot->pending && api_pending_needs_beat(slot->pending, now))
            (void)(slot->answer->on_silence ? slot->answer->on_silence(slot->answer)
                                            : api_stream_heartbeat(&slot->pending->request));
}

int server_run(const struct service *service, struct api_server *server, struct error *error) {
    /* As many are open as the scheduler runs at once. The others wait in the queue, as text. */
    struct open_request slots[BATCH_SPANS_MAX] = {0};
    struct open_request *const end =
        slots + (service->engine ? engine_n_parallel(service->engine) : 1);
    usec_t beat_usec = 0;

    error_format(error, EIO, "the GPU has faulted");
    while (!has_faulted(service)) {
        if (!service->scheduler || scheduler_is_idle(service->scheduler))
            api_server_wait(server);
        if (service->gguf && gguf_has_changed(service->gguf))
            return gguf_error(service->gguf, error, ESTALE,
                              "the file was overwritten while it was loaded, so the model must be "
                              "loaded again");
        for (struct open_request *slot = slots; slot < end; slot++)
            fill_slot(service, server, slot);

        if (service->scheduler)
            scheduler_step(service->scheduler);
        for (struct open_request *slot = slots; slot < end; slot++)
            if (slot->pending)
                review_slot(service, slot, error);

        usec_t now = now_usec(CLOCK_MONOTONIC);
        if (now >= beat_usec) {
            send_heartbeats(server, slots, end, now);
            beat_usec = now + USEC_PER_SEC;
        }
    }

    for (struct open_request *slot = slots; slot < end; slot++)
        if (slot->pending) {
            scheduler_cancel(service->scheduler, slot->answer->task);
            slot->answer->free(slot->answer);
            api_pending_refuse_stopping(slot->pending);
        }
    return -EIO;
}
