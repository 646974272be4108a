#include "brokerd/http/binder.h"

#include "brokerd/loop.h"
#include "common/text.h"

#define RETRY_USEC USEC_PER_SEC

struct attempt {
    struct background_job job;
    struct binder *binder;
    char *address;
    struct http_listener listener;
    struct error error;
};

static struct attempt *attempt_of(struct background_job *job) {
    return CONTAINER_OF(job, struct attempt, job);
}

static void run_attempt(struct background_job *job) {
    struct attempt *attempt = attempt_of(job);

    (void)http_listen(attempt->address, &attempt->listener, &attempt->error);
}

static void retry_later(struct binder *binder) {
    (void)sd_event_source_set_time_relative(binder->timer, RETRY_USEC);
    (void)sd_event_source_set_enabled(binder->timer, SD_EVENT_ONESHOT);
}

static void finish_attempt(struct background_job *job) {
    struct attempt *attempt = attempt_of(job);
    struct binder *binder = attempt->binder;
    struct http_listener listener = attempt->listener;

    attempt->listener.fd = -EBADF;
    if (listener.fd >= 0 && binder->on_bound(binder->userdata, &listener, &attempt->error) >= 0)
        return;

    if (!streq(binder->last_error.message, attempt->error.message))
        log_warning("http: %s; leases go on, and this is tried again each second",
                    attempt->error.message);
    binder->last_error = attempt->error;
    retry_later(binder);
}

static void free_attempt(struct background_job *job) {
    (void)safe_close(attempt_of(job)->listener.fd);
    free(attempt_of(job)->address);
    free(attempt_of(job));
}

static struct attempt *attempt_new(struct binder *binder) {
    _cleanup_free_ struct attempt *attempt = malloc(sizeof(*attempt));
    if (!attempt)
        return NULL;

    *attempt = (struct attempt){
        .binder = binder, .address = strdup(binder->address), .listener.fd = -EBADF};
    return attempt->address ? TAKE_PTR(attempt) : NULL;
}

static int on_timer(_unused_ sd_event_source *source, _unused_ uint64_t usec, void *userdata) {
    static const struct background_job_type type = {run_attempt, finish_attempt, free_attempt};
    struct binder *binder = userdata;
    struct attempt *attempt = NULL;

    if (binder->thread || background_new(binder->loop, BACKGROUND_STRICT, &binder->thread) >= 0)
        attempt = attempt_new(binder);
    if (attempt)
        background_submit(binder->thread, &attempt->job, &type);
    else
        retry_later(binder);
    return 0;
}

static bool needs_name_server(const char *address) {
    return address[0] != '[' && address[strspn(address, "0123456789.:")] &&
           !startswith(address, "localhost:");
}

int binder_start(struct binder *binder) {
    int r = loop_set_timer(binder->loop, &binder->timer, 0, on_timer, binder);
    if (r < 0 || needs_name_server(binder->address))
        return r;

    /* The usual address is bound before the broker says that it is ready. */
    struct attempt *attempt = attempt_new(binder);
    if (!attempt)
        return -ENOMEM;

    (void)sd_event_source_set_enabled(binder->timer, SD_EVENT_OFF);
    run_attempt(&attempt->job);
    finish_attempt(&attempt->job);
    free_attempt(&attempt->job);
    return 0;
}

void binder_done(struct binder *binder) {
    binder->thread = background_free(binder->thread);
    loop_drop(&binder->timer);
}
