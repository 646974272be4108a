#include "gateway/upstream/saved-cache.h"

#include "common/fileio.h"
#include "common/http/exchange.h"
#include "common/text.h"
#include "gateway/upstream/check.h"

/* The worker stops sooner by itself. This limit is for one that hangs. */
#define SAVE_TIMEOUT_USEC (6 * USEC_PER_SEC)

/* Not /tmp, which is often RAM, and so on an APU the memory that a yield is meant to free. */
static int make_file(struct error *error) {
    const char *cache_home = getenv("XDG_CACHE_HOME");
    _cleanup_free_ char *folder = isempty(cache_home) ? text_expand_home("~/.cache/berth")
                                                      : text_format("%s/berth", cache_home);

    int r = folder ? make_directories(folder, 0700) : -ENOMEM;
    if (r < 0)
        return error_set(error, r, "cannot make %s: %m", folder ?: "its folder");

    int fd = open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    return fd >= 0 ? fd : error_set(error, errno, "cannot make a file in %s: %m", folder);
}

void saved_cache_offer(struct upstream *upstream) {
    struct error error;

    if (upstream->settings->saved_cache_bytes == 0 || upstream_has_command(upstream))
        return;
    if (upstream->cache_fd < 0)
        upstream->cache_fd = make_file(&error);
    if (upstream->cache_fd >= 0) {
        upstream->options.cache_fd = upstream->cache_fd;
        upstream->options.cache_file_bytes = upstream->settings->saved_cache_bytes;
    } else if (upstream->n_asks == 0) {
        upstream_log(upstream, LOG_WARNING, "the KV cache will not outlast a yield: %s",
                     error.message);
    }
}

void saved_cache_begin(struct upstream *upstream) {
    struct upstream_turn *turn = &upstream->turn;

    if (upstream->options.cache_file_bytes == 0 || !turn->has_served ||
        turn->leaving >= LEAVE_CHANGED || turn->cut_off_usec <= now_usec(CLOCK_MONOTONIC))
        return;

    _cleanup_free_ char *url = upstream_url(upstream, "/cache/save");
    const struct http_request request = {
        .url = url, .body = "{}", .key = upstream_key(upstream), .timeout_usec = SAVE_TIMEOUT_USEC};
    if (url)
        (void)http_transfer_start(upstream->settings->http, &request, &turn->check_reply,
                                  &turn->check, NULL);
}

bool saved_cache_is_busy(struct upstream *upstream) {
    struct error error;

    if (!upstream->turn.check)
        return false;

    int status = http_transfer_result(upstream->turn.check, &error);
    if (status == -EINPROGRESS && upstream->turn.leaving < LEAVE_CHANGED)
        return true;
    if (status != -EINPROGRESS && !http_succeeded(status))
        upstream_log(upstream, LOG_WARNING, "the worker did not save its KV cache: %s",
                     status < 0 ? error.message : buffer_string(&upstream->turn.check_reply));
    upstream_cancel_check(upstream);
    return false;
}
