/* libmicrohttpd, opened only by a program that serves HTTP: linking it would bring GnuTLS into
 * every start. Also the listening socket and the bearer check that each server needs. */
#pragma once

#include <microhttpd.h>

#include "common/error.h"

#define HTTPD_FUNCTIONS(F)               \
    F(MHD_add_connection)                \
    F(MHD_add_response_header)           \
    F(MHD_create_response_from_buffer)   \
    F(MHD_create_response_from_callback) \
    F(MHD_destroy_response)              \
    F(MHD_get_connection_info)           \
    F(MHD_get_daemon_info)               \
    F(MHD_get_timeout)                   \
    F(MHD_lookup_connection_value)       \
    F(MHD_queue_response)                \
    F(MHD_quiesce_daemon)                \
    F(MHD_resume_connection)             \
    F(MHD_run)                           \
    F(MHD_set_connection_option)         \
    F(MHD_start_daemon)                  \
    F(MHD_stop_daemon)                   \
    F(MHD_suspend_connection)

struct httpd {
#define MEMBER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
    HTTPD_FUNCTIONS(MEMBER)
#undef MEMBER
};

/* The functions stay valid for the life of the process. */
int httpd_load(struct httpd *ret, struct error *error);

struct http_listener {
    int fd;             /* listening, non-blocking, close-on-exec */
    char authority[64]; /* as bound, for a URL: "127.0.0.1:8080", "[::1]:8080" */
    bool loopback;
};

/* `address` is PORT, :PORT, HOST:PORT or [IPV6]:PORT. With no host it is 127.0.0.1, and port 0
 * picks a free one. */
int http_listen(const char *address, struct http_listener *ret, struct error *error);

/* Whether the request carries "Authorization: Bearer KEY". */
bool httpd_has_bearer(const struct httpd *httpd, struct MHD_Connection *connection,
                      const char *key);
