/* libmicrohttpd, opened only by a program that serves HTTP: linking it would bring GnuTLS into
 * every start. */
#pragma once

#include <microhttpd.h>

#include "common/error.h"

#define HTTPD_FUNCTIONS(F)               \
    F(MHD_add_response_header)           \
    F(MHD_create_response_from_buffer)   \
    F(MHD_create_response_from_callback) \
    F(MHD_destroy_response)              \
    F(MHD_get_connection_info)           \
    F(MHD_get_connection_values)         \
    F(MHD_get_daemon_info)               \
    F(MHD_get_timeout)                   \
    F(MHD_lookup_connection_value)       \
    F(MHD_queue_response)                \
    F(MHD_resume_connection)             \
    F(MHD_run)                           \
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
