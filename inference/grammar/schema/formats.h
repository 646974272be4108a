/* The values of JSON Schema's `format`, as patterns. */
#pragma once

/* Returns a pattern that only strings of this format match, though not always all of them. It is
 * empty for a format that any string has, and NULL for one that is not known. */
const char *string_format_pattern(const char *format);
