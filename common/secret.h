/* Keys and tokens as people save them. */
#pragma once

#include "common/error.h"

/* Returns the secret, to free, without a byte order mark or the blanks and line ends around it.
 * What is left must be printable ASCII, since no client could send anything else in a header. The
 * error never shows the secret, and follows the name of its source: "BERTH_API_KEY %s". */
int secret_clean(const char *bytes, size_t size, char **ret, struct error *error);
