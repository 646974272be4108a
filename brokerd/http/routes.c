/* Who may ask, and what each path answers. */
#include <strings.h>

#include "brokerd/http/health.h"
#include "brokerd/http/server.h"
#include "common/embed.h"
#include "common/http/bearer.h"
#include "common/text.h"

#define TYPE_TEXT "text/plain; charset=utf-8"
#define TYPE_JSON "application/json"

/* The page holds no data of its own, loads nothing, and talks only to this server. */
#define CONTENT_POLICY                                                                           \
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; " \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

EMBED_TEXT(page_html, "brokerd/http/dashboard/page.html");
EMBED_TEXT(page_css, "brokerd/http/dashboard/page.css");
EMBED_TEXT(page_js, "brokerd/http/dashboard/page.js");

struct request {
    struct web *web;
    struct MHD_Connection *connection;
};

/* Takes the response. Without one the connection is closed. */
static enum MHD_Result send_response(const struct request *request, unsigned code, const char *type,
                                     struct MHD_Response *response) {
    const struct httpd *httpd = &request->web->httpd;

    if (!response)
        return MHD_NO;

    (void)httpd->MHD_add_response_header(response, "Content-Type", type);
    (void)httpd->MHD_add_response_header(response, "Cache-Control", "no-store");
    (void)httpd->MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    (void)httpd->MHD_add_response_header(response, "Content-Security-Policy", CONTENT_POLICY);
    if (code == MHD_HTTP_UNAUTHORIZED)
        (void)httpd->MHD_add_response_header(response, "WWW-Authenticate", "Bearer");
    if (code == MHD_HTTP_METHOD_NOT_ALLOWED)
        (void)httpd->MHD_add_response_header(response, "Allow", "GET, HEAD");
    if (code == MHD_HTTP_SERVICE_UNAVAILABLE)
        (void)httpd->MHD_add_response_header(response, "Connection", "close");

    enum MHD_Result result = httpd->MHD_queue_response(request->connection, code, response);
    httpd->MHD_destroy_response(response);
    return result;
}

/* Takes the body, which is NULL if it could not be made. */
static enum MHD_Result send_body(const struct request *request, unsigned code, const char *type,
                                 char *body) {
    struct MHD_Response *response = NULL;

    if (body)
        response = request->web->httpd.MHD_create_response_from_buffer(strlen(body), body,
                                                                       MHD_RESPMEM_MUST_FREE);
    if (!response)
        free(body);
    return send_response(request, code, type, response);
}

static enum MHD_Result send_line(const struct request *request, unsigned code, const char *line) {
    return send_body(request, code, TYPE_TEXT, text_format("%s\n", line));
}

static const char *lookup(const struct request *request, enum MHD_ValueKind kind,
                          const char *name) {
    return request->web->httpd.MHD_lookup_connection_value(request->connection, kind, name);
}

static cJSON *current_status(const struct request *request) {
    return request->web->source.status(request->web->source.userdata);
}

static enum MHD_Result get_page(const struct request *request) {
    char *page = text_format("%s<style>\n%s</style>\n<script type=\"module\">\n%s</script>\n",
                             page_html, page_css, page_js);

    return send_body(request, MHD_HTTP_OK, "text/html; charset=utf-8", page);
}

static enum MHD_Result get_status(const struct request *request) {
    _cleanup_json_ cJSON *status = current_status(request);

    return send_body(request, MHD_HTTP_OK, TYPE_JSON, json_format(status));
}

static enum MHD_Result get_events(const struct request *request) {
    const char *since = lookup(request, MHD_HEADER_KIND, "Last-Event-ID")
                            ?: lookup(request, MHD_GET_ARGUMENT_KIND, "since");
    uint64_t seq = 0;

    if (since && parse_u64(since, &seq) < 0)
        return send_line(request, MHD_HTTP_BAD_REQUEST, "since must be an event's number");
    if (request->web->n_streams >= STREAMS_MAX)
        return send_line(request, MHD_HTTP_SERVICE_UNAVAILABLE, "too many event streams are open");
    return send_response(request, MHD_HTTP_OK, "text/event-stream",
                         stream_response(request->web, request->connection, seq));
}

static enum MHD_Result get_timeline(const struct request *request) {
    const char *since = lookup(request, MHD_GET_ARGUMENT_KIND, "since");
    struct buffer body = {0};
    double since_seconds = 0;
    int span = timeline_span_from_string(lookup(request, MHD_GET_ARGUMENT_KIND, "span") ?: "hour");

    if (since && parse_double(since, &since_seconds) < 0)
        return send_line(request, MHD_HTTP_BAD_REQUEST, "since must be seconds since the epoch");
    if (span < 0)
        return send_line(request, MHD_HTTP_BAD_REQUEST, "span must be hour, day or week");
    timeline_write(&body, &request->web->timeline, span, since_seconds,
                   usec_to_seconds(now_usec(CLOCK_REALTIME)));
    return send_body(request, MHD_HTTP_OK, TYPE_JSON, buffer_take(&body));
}

static enum MHD_Result get_metrics(const struct request *request) {
    _cleanup_json_ cJSON *status = current_status(request);
    struct buffer body = {0};

    if (!status)
        return MHD_NO;
    metrics_write(&body, status, &request->web->lease_times);
    return send_body(request, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8",
                     buffer_take(&body));
}

/* Needs no token, so it says what is wrong in general words only. */
static enum MHD_Result get_health(const struct request *request) {
    _cleanup_json_ cJSON *status = current_status(request);

    if (!status)
        return MHD_NO;

    const char *problem = health_find_problem(status);
    return send_line(request, problem ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_OK,
                     problem ?: "ok");
}

static const struct route {
    const char *path;
    enum MHD_Result (*get)(const struct request *request);
    bool public; /* it shows no data, so it needs no token */
} routes[] = {
    {"/", get_page, true},
    {"/healthz", get_health, true},
    {"/metrics", get_metrics, false},
    {"/v1/events", get_events, false},
    {"/v1/status", get_status, false},
    {"/v1/timeline", get_timeline, false},
};

/* The length of the name in "name:port" or "[v6]:port". */
static size_t host_name_size(const char *authority) {
    const char *bracket = strchr(authority, ']');
    return bracket ? (size_t)(bracket + 1 - authority) : strcspn(authority, ":");
}

static bool names_host(const char *authority, const char *name) {
    size_t size = host_name_size(authority);
    return strlen(name) == size && strncasecmp(authority, name, size) == 0;
}

/* Any web page can point a name of its own at 127.0.0.1; the Host header gives that away. */
static bool host_is_accepted(const struct request *request) {
    const struct web *web = request->web;
    const char *authority = lookup(request, MHD_HEADER_KIND, "Host");
    char name[256];

    if (!authority)
        return false;
    (void)snprintf(name, sizeof(name), "%.*s", (int)host_name_size(authority), authority);
    return names_host("localhost", name) || names_host("127.0.0.1", name) ||
           names_host("[::1]", name) || names_host(web->listener.authority, name) ||
           (strchr(web->config->http_address, ':') && *name &&
            names_host(web->config->http_address, name)) ||
           text_matches_any(web->config->http_hosts, name);
}

enum MHD_Result routes_answer(struct web *web, struct MHD_Connection *connection,
                              const char *method, const char *path) {
    const struct request request = {web, connection};

    if (!host_is_accepted(&request))
        return send_line(&request, MHD_HTTP_FORBIDDEN,
                         "this Host name is not accepted; add it to berthd's http-host setting");
    if (!streq(method, "GET") && !streq(method, "HEAD"))
        return send_line(&request, MHD_HTTP_METHOD_NOT_ALLOWED, "this server is read-only");

    for (const struct route *route = routes; route < routes + ELEMENTSOF(routes); route++) {
        if (!streq(route->path, path))
            continue;
        const char *authorization = web->httpd.MHD_lookup_connection_value(
            connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_AUTHORIZATION);
        if (web->token && !route->public && !http_bearer_matches(authorization, web->token))
            return send_line(&request, MHD_HTTP_UNAUTHORIZED,
                             "send the header Authorization: Bearer TOKEN");
        return route->get(&request);
    }
    return send_line(&request, MHD_HTTP_NOT_FOUND, "no such page");
}
