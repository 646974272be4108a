/* Reads an INI file as people save it: with any line endings, a byte order mark, indentation, and
 * comments that start with # or ;. A setting is "key = value" or "key: value", on one line.
 * A no-break space counts as a plain one, except in quotes. */
#pragma once

#include "common/buffer.h"
#include "common/options.h"

/* A zeroed reader may be passed to ini_done(). */
struct ini_reader {
    const char *path;
    struct buffer text;
    char *unread;
    const char *section;
    unsigned line; /* the number of the line that was read last, from 1 */
};

/* A section's heading or a setting. The strings are trimmed, and live until ini_done(). */
struct ini_entry {
    const char *section; /* empty before the first heading */
    const char *key;     /* NULL for a heading */
    const char *value;   /* as typed, with its quotes and any trailing comment */
};

/* `path` is borrowed. The error names the file. */
int ini_open(struct ini_reader *reader, const char *path, struct error *error);
void ini_done(struct ini_reader *reader);

/* Returns 1 for an entry and 0 at the end of the file. After a line that is neither a heading nor a
 * setting it returns -EBADMSG, and the caller may read on to find further mistakes. */
int ini_next(struct ini_reader *reader, struct ini_entry *ret, struct error *error);

/* Finds the option that the key names, and gives it the value without quotes or comment. The key's
 * letter case does not matter, and _ or a space may stand for -. The option's parser must copy
 * what it keeps. */
int ini_apply(const struct ini_entry *entry, const struct option_group *groups,
              struct error *error);

/* Puts "PATH:LINE: " before the message, for the line that was read last. Returns -EBADMSG. */
int ini_locate_error(const struct ini_reader *reader, struct error *error);
