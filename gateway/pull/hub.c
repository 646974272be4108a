#include "gateway/pull/hub.h"

#include <inttypes.h>

#include "common/array.h"
#include "common/fileio.h"
#include "common/http/url.h"
#include "common/hub-cache.h"
#include "common/json.h"
#include "common/model-name.h"
#include "common/secret.h"
#include "common/text.h"

#define ENDPOINT_DEFAULT "https://huggingface.co"
#define REDIRECTS_MAX 10
#define PAGES_MAX 1000
#define TOKEN_MAX_BYTES (4 * KIB)
#define HTTP_PARTIAL_CONTENT 206

static int read_token(struct hub *hub, struct error *error) {
    _cleanup_free_ char *home = hub_home();
    _cleanup_free_ char *path = text_format("%s/token", home ?: "");
    _cleanup_buffer_ struct buffer text = {0};

    buffer_puts(&text, getenv("HF_TOKEN") ?: "");
    if (text.size == 0 && path)
        (void)read_file(AT_FDCWD, getenv("HF_TOKEN_PATH") ?: path, TOKEN_MAX_BYTES, &text);

    int r = secret_clean(buffer_string(&text), text.size, &hub->token, error);
    if (r < 0 && r != -ENODATA)
        return error_set(error, r, "the token in $HF_TOKEN or %s %s", path, error->message);
    return 0;
}

int hub_open(struct hub *hub, const char *name, struct error *error) {
    const char *endpoint = getenv("HF_ENDPOINT");

    if (isempty(endpoint))
        endpoint = ENDPOINT_DEFAULT;
    hub->endpoint = strndup(endpoint, strlen(endpoint) - (endpoint[strlen(endpoint) - 1] == '/'));
    if (!hub->endpoint)
        return error_oom(error);
    int r = hub_name_parse(name, &hub->name, error) ?: read_token(hub, error);
    return r ?: http_client_new(&hub->http, error);
}

void hub_done(struct hub *hub) {
    http_client_free(hub->http);
    free(hub->endpoint);
    free(hub->token);
}

/* One request */

struct hub_call {
    const char *method; /* a HEAD follows redirects only until one names the commit */
    uint64_t offset;
    hub_data_handler *on_data;
    void *userdata;

    struct http_transfer *transfer;
    struct buffer reply;
    uint64_t n_received;
};

static void hub_call_done(struct hub_call *call) {
    http_transfer_free(TAKE_PTR(call->transfer));
    buffer_done(&call->reply);
}

static const char *reply_header(const struct hub_call *call, const char *name) {
    return http_headers_find(http_transfer_headers(call->transfer), name);
}

static int on_data(const char *data, size_t size, void *userdata) {
    struct hub_call *call = userdata;
    uint64_t start =
        http_transfer_status(call->transfer) == HTTP_PARTIAL_CONTENT ? call->offset : 0;

    call->n_received += size;
    return call->on_data(start + call->n_received - size, data, size, call->userdata);
}

/* The size of a URL's scheme, host and port. */
static size_t origin_size(const char *url) {
    const char *host = strstr(url, "://");

    return host ? (size_t)(host + 3 - url) + strcspn(host + 3, "/?#") : 0;
}

/* The files come from other hosts, which must not see the token. */
static int send_once(const struct hub *hub, const char *url, struct hub_call *call,
                     struct error *error) {
    bool is_hub = origin_size(url) == origin_size(hub->endpoint) &&
                  strncmp(url, hub->endpoint, origin_size(url)) == 0;
    _cleanup_buffer_ struct buffer headers = {0};
    char range[48];

    if (!startswith(url, "https://") && !startswith(url, "http://"))
        return error_set(error, EINVAL, "%s is not an http or https address", url);
    (void)snprintf(range, sizeof(range), "bytes=%" PRIu64 "-", call->offset);
    if (call->offset > 0)
        http_headers_add(&headers, "Range", range);
    http_headers_add(&headers, "Accept-Encoding", "identity");
    http_headers_add(&headers, "User-Agent", "berth");

    const struct http_request request = {
        .url = url,
        .method = call->method,
        .headers = &headers,
        .key = is_hub ? hub->token : NULL,
        .remote = true,
        .on_data = call->on_data ? on_data : NULL,
        .userdata = call,
    };
    hub_call_done(call);
    return http_transfer_start(hub->http, &request, &call->reply, &call->transfer, error)
               ?: http_transfer_wait(call->transfer, error);
}

static char *resolve_url(const char *base, const char *reference, size_t size) {
    return text_format("%.*s%.*s", *reference == '/' ? (int)origin_size(base) : 0, base, (int)size,
                       reference);
}

static int explain_status(const struct hub *hub, const struct hub_call *call, int status,
                          struct error *error) {
    const char *code = reply_header(call, "X-Error-Code") ?: "", *repository = hub->name.repository;
    const char *advice =
        hub->token ? "the token gives no access to it" : "put a token in $HF_TOKEN";

    if (streq(code, "GatedRepo"))
        return error_set(error, EACCES, "%s is gated: accept its terms at %s/%s%s", repository,
                         hub->endpoint, repository,
                         hub->token ? " with the token's account"
                                    : ", and put that account's token in $HF_TOKEN");
    if (status == 401 || status == 403 || streq(code, "RepoNotFound"))
        return error_set(error, EACCES,
                         "%s was not found, or is private or gated; if it exists, %s", repository,
                         advice);
    if (status == 404)
        return error_set(error, ENOENT, "%s or its file was not found at %s", repository,
                         hub->endpoint);
    if (status == 429)
        return error_set(error, EAGAIN, "%s is limiting this machine's requests; try again later",
                         hub->endpoint);
    return error_set(error, status >= 500 ? EAGAIN : EIO, "%s: HTTP status %d from %s", repository,
                     status, hub->endpoint);
}

static int perform(const struct hub *hub, const char *first_url, struct hub_call *call,
                   struct error *error) {
    _cleanup_free_ char *url = first_url ? strdup(first_url) : NULL;

    for (unsigned i = 0; url && i < REDIRECTS_MAX; i++) {
        int status = send_once(hub, url, call, error);
        if (status == -EIO || status == -ETIMEDOUT)
            return -EAGAIN;
        if (status < 0 || http_succeeded(status))
            return MIN(status, 0);

        const char *location = reply_header(call, "Location");
        if (status >= 400 || !location)
            return explain_status(hub, call, status, error);
        if (call->method && reply_header(call, "X-Repo-Commit"))
            return 0;

        _cleanup_free_ char *previous = TAKE_PTR(url);
        url = resolve_url(previous, location, strlen(location));
    }
    return url ? error_set(error, ELOOP, "%s redirects too often", hub->endpoint)
               : error_oom(error);
}

static char *file_url(const struct hub *hub, const char *revision, const char *path) {
    _cleanup_buffer_ struct buffer url = {0};

    buffer_printf(&url, "%s/%s/resolve/%s/", hub->endpoint, hub->name.repository, revision);
    url_append_path(&url, path);
    return buffer_take(&url);
}

int hub_fetch(const struct hub *hub, const char *commit, const char *path, uint64_t offset,
              hub_data_handler *handler, void *userdata, struct error *error) {
    _cleanup_(hub_call_done) struct hub_call call = {
        .offset = offset, .on_data = handler, .userdata = userdata};
    _cleanup_free_ char *url = file_url(hub, commit, path);

    return perform(hub, url, &call, error);
}

/* Finding a model */

void hub_model_done(struct hub_model *model) {
    for (size_t i = 0; i < model->n_files; i++)
        free(model->files[i].path);
    free(model->files);
    *model = (struct hub_model){0};
}

/* These go into paths in the cache, so nothing else will do. */
static bool is_hash(const char *text) {
    size_t size = strspn(text, "0123456789abcdef");

    return !text[size] && (size == 40 || size == 64);
}

static bool stays_inside(const char *path) {
    return *path != '/' && !startswith(path, "../") && !strstr(path, "/../");
}

static int add_listed_files(struct hub_model *all, const struct buffer *page, struct error *error) {
    _cleanup_json_ cJSON *entries = cJSON_ParseWithLength(buffer_string(page), page->size);
    const cJSON *entry;

    if (!cJSON_IsArray(entries))
        return error_set(error, EPROTO, "the hub's list of files is not a JSON list");
    cJSON_ArrayForEach(entry, entries) {
        const cJSON *source = json_get(entry, "lfs") ?: entry;
        const char *path = json_get_string(entry, "path", ""),
                   *hash = json_get_string(source, "oid", "");
        struct hub_file file = {
            .bytes = json_get_u64(source, "size", json_get_u64(entry, "size", BYTES_UNKNOWN))};

        if (!strcasestr(path, ".gguf") || !stays_inside(path) ||
            streq(json_get_string(entry, "type", ""), "directory"))
            continue;
        TEXT_COPY(file.hash, is_hash(hash) ? hash : "");
        file.path = strdup(path);
        if (!file.path || ARRAY_APPEND(all->files, all->n_files, file) < 0) {
            free(file.path);
            return error_oom(error);
        }
    }
    return 0;
}

static char *next_page_url(const struct hub *hub, const struct hub_call *call) {
    const char *link = reply_header(call, "Link") ?: "", *end = strstr(link, "rel=\"next\"");
    const char *start = end ? memrchr(link, '<', (size_t)(end - link)) : NULL;

    return start ? resolve_url(hub->endpoint, start + 1, strcspn(start + 1, ">")) : NULL;
}

static int list_files(const struct hub *hub, struct hub_model *all, struct error *error) {
    _cleanup_free_ char *url = text_format("%s/api/models/%s/tree/main?recursive=true",
                                           hub->endpoint, hub->name.repository);

    for (unsigned i = 0; i == 0 || (url && i < PAGES_MAX); i++) {
        _cleanup_(hub_call_done) struct hub_call call = {0};

        int r = perform(hub, url, &call, error) ?: add_listed_files(all, &call.reply, error);
        if (r < 0)
            return r;
        free(url);
        url = next_page_url(hub, &call);
    }
    return 0;
}

static int explain_no_match(const struct hub *hub, const struct hub_model *all,
                            struct error *error) {
    _cleanup_buffer_ struct buffer choices = {0};
    char tag[MODEL_QUANTIZATION_SIZE];

    for (size_t i = 0; i < all->n_files; i++)
        if (model_is_main_file(all->files[i].path))
            buffer_printf(&choices, "%s%s", choices.size > 0 ? ", " : "",
                          *model_quantization(all->files[i].path, tag) ? tag : all->files[i].path);
    if (choices.size == 0)
        return error_set(error, ENOENT,
                         "%s holds no GGUF model; look for a repository whose name ends in -GGUF",
                         hub->name.repository);
    return error_set(error, ENOENT, "%s has no %s; it has %s", hub->name.repository, hub->name.tag,
                     choices.data);
}

static int copy_file(const struct hub_model *all, const char *path, struct hub_model *model,
                     struct error *error) {
    for (size_t i = 0; i < all->n_files; i++) {
        struct hub_file file = all->files[i];

        if (!streq(file.path, path))
            continue;
        file.path = strdup(path);
        if (file.path && ARRAY_APPEND(model->files, model->n_files, file) >= 0)
            return 0;
        free(file.path);
        return error_oom(error);
    }
    return error_set(error, ENOENT, "the repository lacks the part %s", path);
}

static int choose_files(const struct hub *hub, const struct hub_model *all, struct hub_model *model,
                        struct error *error) {
    const char *first = NULL;
    unsigned best_rank = 0;
    int stem_size = 0, r = 0;

    for (size_t i = 0; i < all->n_files; i++) {
        unsigned rank = hub_file_rank(all->files[i].path, hub->name.tag);

        first = rank > best_rank ? all->files[i].path : first;
        best_rank = MAX(rank, best_rank);
    }
    if (!first)
        return explain_no_match(hub, all, error);

    size_t count = model_part_count(first, &stem_size);
    for (size_t i = 1; i <= count && r >= 0; i++) {
        _cleanup_free_ char *part =
            text_format("%.*s-%05zu-of-%05zu.gguf", stem_size, first, i, count);
        r = part ? copy_file(all, part, model, error) : error_oom(error);
    }
    return count > 0 ? r : copy_file(all, first, model, error);
}

/* This also shows whether the user may have the files: a gated repository lists them to anyone. */
static int find_commit(const struct hub *hub, struct hub_model *model, struct error *error) {
    _cleanup_(hub_call_done) struct hub_call call = {.method = "HEAD"};
    _cleanup_free_ char *url = file_url(hub, "main", model->files[0].path);

    int r = perform(hub, url, &call, error);
    if (r < 0)
        return r;

    const char *commit = reply_header(&call, "X-Repo-Commit") ?: "";
    if (!is_hash(commit))
        return error_set(error, EPROTO, "%s does not say which commit %s is at", hub->endpoint,
                         hub->name.repository);
    TEXT_COPY(model->commit, commit);

    for (size_t i = 0; i < model->n_files; i++)
        if (!*model->files[i].hash || model->files[i].bytes == BYTES_UNKNOWN)
            return error_set(error, EPROTO, "%s gives no hash or size for %s", hub->endpoint,
                             model->files[i].path);
    return 0;
}

int hub_find_model(const struct hub *hub, struct hub_model *ret, struct error *error) {
    _cleanup_(hub_model_done) struct hub_model all = {0};

    int r = list_files(hub, &all, error) ?: choose_files(hub, &all, ret, error);
    return r ?: find_commit(hub, ret, error);
}
