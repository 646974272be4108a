/* Keeps web pages away from a port that needs no key. A page can have the browser send a request to
 * any address, and by rebinding its own host name to 127.0.0.1 it can read the reply too. */
#pragma once

#include "common/http/exchange.h"

/* The header that shows a request to come from a foreign page, or NULL if there is none. */
const char *guard_find_foreign_header(const struct http_exchange *exchange);
