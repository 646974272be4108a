/* The state file: a header, then JSON lines that are only ever appended. A change so costs the same
 * with a thousand waiters as with none.
 *
 * The header holds the format, the boot id, and the size and checksum of the lines. It is updated
 * after each append, in one write that cannot tear. So a broker killed at any moment leaves a whole
 * file, and any other damage shows. Nothing is synced: a lease does not outlive the kernel. */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

#define JOURNAL_NAME "state.jsonl"
#define BOOT_ID_SIZE 37

struct journal {
    int dir_fd, fd;
    char boot_id[BOOT_ID_SIZE];
    uint64_t size; /* of the lines */
    uint32_t checksum;
};

/* Creates and locks the directory. -EBUSY if another broker has it. */
int journal_open(struct journal *journal, const char *directory);
void journal_done(struct journal *journal);

struct journal_contents {
    struct buffer lines;
    bool missing, earlier_boot;
    uint64_t *closed; /* the leases that journal_mark_closed() has marked; to free */
    size_t n_closed;
    struct error damage; /* empty if there is none. Some lines may be good even so */
};

/* A missing file is an empty one. A damaged one is kept, under another name. */
void journal_read(struct journal *journal, struct journal_contents *ret);

/* After a failure, or before the first rewrite, only a rewrite can succeed. */
int journal_append(struct journal *journal, const struct buffer *lines);
int journal_rewrite(struct journal *journal, const struct buffer *lines);

/* Marks a lease as closed with an empty file, which can be made when nothing can be written. The
 * next rewrite that succeeds removes the marks. */
void journal_mark_closed(const struct journal *journal, uint64_t number);

bool journal_is_deleted(const struct journal *journal);
/* Fails if the file has been deleted, or if its disk has no room for the lines to come. */
int journal_check(const struct journal *journal);
