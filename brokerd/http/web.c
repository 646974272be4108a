/* Runs libmicrohttpd from the broker's event loop, without blocking and after all else. */
#include "brokerd/http/web.h"

#include "brokerd/config/check.h"
#include "brokerd/http/server.h"
#include "brokerd/loop.h"

#define CONNECTION_TIMEOUT_SECONDS 30
#define TIMER_ACCURACY_USEC (50 * USEC_PER_MSEC)

DEFINE_CLEANUP(struct web *, web_free);

static int check_token(const struct http_listener *listener, const char *token,
                       struct error *error) {
    if (token || listener->loopback)
        return 0;
    return error_set(error, EINVAL,
                     "%s is not a loopback address, so it needs a token: set http-token-file",
                     listener->authority);
}

int web_set_token(struct web *web, char *token) {
    struct error error;

    if (!web)
        return 0;
    if (web->daemon && check_token(&web->listener, token, &error) < 0)
        return log_error_errno(EINVAL, "%s", error.message);

    free(web->token);
    web->token = token;
    return 0;
}

static enum MHD_Result on_request(void *userdata, struct MHD_Connection *connection,
                                  const char *path, const char *method,
                                  _unused_ const char *version, _unused_ const char *upload,
                                  _unused_ size_t *upload_size, _unused_ void **state) {
    return routes_answer(userdata, connection, method, path);
}

static void run_after(struct web *web, usec_t delay_usec) {
    (void)sd_event_source_set_time_relative(web->run_source, delay_usec);
    (void)sd_event_source_set_enabled(web->run_source, SD_EVENT_ONESHOT);
}

static int run(struct web *web, bool ping) {
    MHD_UNSIGNED_LONG_LONG timeout_msec;

    streams_wake(web, ping);
    (void)web->httpd.MHD_run(web->daemon);
    if (web->httpd.MHD_get_timeout(web->daemon, &timeout_msec) == MHD_YES)
        run_after(web, timeout_msec * USEC_PER_MSEC);
    return 0;
}

static int on_io(_unused_ sd_event_source *source, _unused_ int fd, _unused_ uint32_t events,
                 void *userdata) {
    return run(userdata, false);
}

static int on_run_timer(_unused_ sd_event_source *source, _unused_ uint64_t usec, void *userdata) {
    return run(userdata, false);
}

static int on_sample_timer(sd_event_source *source, _unused_ uint64_t usec, void *userdata) {
    struct web *web = userdata;
    _cleanup_json_ cJSON *status = web->source.status(web->source.userdata);
    uint64_t now_msec = now_usec(CLOCK_REALTIME) / USEC_PER_MSEC;

    (void)timeline_add(&web->timeline, (double)now_msec / 1000, status);
    (void)sd_event_source_set_time_relative(source, TIMELINE_PERIOD_USEC);
    (void)sd_event_source_set_enabled(source, SD_EVENT_ONESHOT);
    return run(web, true);
}

static int attach(struct web *web, sd_event *loop) {
    const union MHD_DaemonInfo *info =
        web->httpd.MHD_get_daemon_info(web->daemon, MHD_DAEMON_INFO_EPOLL_FD);
    if (!info)
        return -EOPNOTSUPP;

    int r = sd_event_add_io(loop, &web->io_source, info->epoll_fd, EPOLLIN, on_io, web);
    if (r >= 0)
        r = sd_event_add_time_relative(loop, &web->run_source, CLOCK_MONOTONIC, 0, USEC_PER_MSEC,
                                       on_run_timer, web);
    if (r >= 0)
        r = sd_event_add_time_relative(loop, &web->sample_source, CLOCK_MONOTONIC, 0,
                                       TIMER_ACCURACY_USEC, on_sample_timer, web);
    if (r < 0)
        return r;

    (void)sd_event_source_set_priority(web->io_source, SD_EVENT_PRIORITY_IDLE);
    (void)sd_event_source_set_priority(web->run_source, SD_EVENT_PRIORITY_IDLE);
    (void)sd_event_source_set_priority(web->sample_source, SD_EVENT_PRIORITY_IDLE);
    return 0;
}

static void stop_daemon(struct web *web) {
    loop_drop(&web->io_source);
    loop_drop(&web->run_source);
    loop_drop(&web->sample_source);
    if (!web->daemon)
        return;

    /* libmicrohttpd aborts if it is stopped with a connection suspended. */
    web->stopping = true;
    streams_wake(web, false);
    (void)web->httpd.MHD_run(web->daemon);
    web->httpd.MHD_stop_daemon(TAKE_PTR(web->daemon));
    web->stopping = false;
}

static int on_bound(void *userdata, const struct http_listener *listener, struct error *error) {
    _cleanup_close_ int fd = listener->fd;
    struct web *web = userdata;

    int r = check_token(listener, web->token, error);
    if (r < 0)
        return r;

    web->listener = *listener;
    web->daemon = web->httpd.MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, on_request, web,
        MHD_OPTION_LISTEN_SOCKET, TAKE_FD(fd), MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX,
        MHD_OPTION_CONNECTION_TIMEOUT, CONNECTION_TIMEOUT_SECONDS, MHD_OPTION_END);
    r = web->daemon ? attach(web, web->binder.loop) : -EIO;
    if (r < 0) {
        stop_daemon(web);
        return error_set(error, r, "cannot start the server: %m");
    }

    log_info("dashboard at http://%s/", web->listener.authority);
    return 0;
}

int web_new(sd_event *loop, const struct config *config, struct web_source source,
            struct web **ret) {
    struct error error;

    _cleanup_(web_freep) struct web *web = calloc(1, sizeof(*web));
    if (!web)
        return log_oom();
    web->config = config;
    web->source = source;
    web->binder = (struct binder){loop, config->http_address, on_bound, web};
    list_init(&web->streams);

    int r = httpd_load(&web->httpd, &error) ?: config_read_token(config, &web->token, &error);
    if (r < 0)
        return log_error_errno(r, "http: %s", error.message);

    r = binder_start(&web->binder);
    if (r < 0)
        return log_error_errno(r, "cannot start the HTTP server: %m");

    *ret = TAKE_PTR(web);
    return 0;
}

void web_free(struct web *web) {
    if (!web)
        return;

    binder_done(&web->binder);
    stop_daemon(web);
    timeline_done(&web->timeline);
    free(web->token);
    free(web);
}

void web_event_added(struct web *web) {
    if (web && !list_is_empty(&web->streams))
        run_after(web, 0);
}

void web_lease_finished(struct web *web, const cJSON *record) {
    if (web)
        lease_times_observe(&web->lease_times, record);
}
