/* An entry is the file that describes one submitted job.
 *
 * It begins with a header of fixed size: JSON, padded with blanks, that says how far the job has
 * got. The header is overwritten in place, which needs no free space. After it come the
 * submission's fields, each a tag letter, bytes and a NUL, since arguments and variables need not
 * be UTF-8.
 *
 * The job's runner holds locks on the file. They show that it is alive, and others wait on them. */
#pragma once

#include "common/buffer.h"
#include "common/error.h"
#include "common/process.h"
#include "common/units.h"

#define ENTRY_FORMAT 1

enum entry_state {
    ENTRY_BLOCKED, /* not in the broker's queue yet, as while it waits for other jobs */
    ENTRY_QUEUED,
    ENTRY_RUNNING,
    ENTRY_UNQUEUED, /* never stored: it is blocked or queued, and its runner is gone */

    /* The rest are final. */
    ENTRY_SUCCEEDED,
    ENTRY_FAILED,
    ENTRY_STOPPED,
    ENTRY_CANCELLED,
    ENTRY_DEPENDENCY_FAILED,
    ENTRY_INTERRUPTED,
};

const char *entry_state_to_string(enum entry_state state);

static inline bool entry_state_is_final(enum entry_state state) {
    return state >= ENTRY_SUCCEEDED;
}

struct entry_progress {
    enum entry_state state;
    struct process_id supervisor;
    char lease[320], reason[256];
    int exit_status;                                 /* negative unless the job has exited */
    usec_t submitted_usec, started_usec, ended_usec; /* CLOCK_REALTIME, or 0 */
    uint64_t lost_log_bytes;
};

/* What was submitted. The arrays are NULL-terminated. */
struct submission {
    const char *name, *folder, *socket_path;
    mode_t umask;
    char **options; /* the words of `submit`, from the verb up to the job */
    char **job;
    char **after;       /* the ids of the jobs that must succeed first */
    char **environment; /* erased when the job ends, since it may hold keys */
};

struct entry {
    uint64_t id;
    int folder_fd, fd;
    bool has_runner; /* one that holds the locks through another `struct entry` */
    struct entry_progress progress;
    struct submission submission;

    struct buffer text; /* the file, which `submission` points into */
    char **words;
    off_t environment_offset;
};

#define ENTRY_INIT ((struct entry){.folder_fd = -EBADF, .fd = -EBADF})
void entry_done(struct entry *entry);
#define _cleanup_entry_ _cleanup_(entry_done)

/* Stores a new job, which is on disk when this returns. */
int entry_create(int spool_fd, const struct submission *submission, uint64_t *ret_id);

/* -ENOENT if there is no such job. A negative `spool_fd` stands for a spool that does not exist. */
int entry_open(struct entry *entry, int spool_fd, uint64_t id, struct error *error);
/* The same for an id as a user has typed it. */
int entry_open_named(struct entry *entry, int spool_fd, const char *id, struct error *error);

/* Reads `has_runner` and `progress` again. */
int entry_refresh(struct entry *entry);
/* The state as users see it, which takes a missing runner into account. */
enum entry_state entry_state(const struct entry *entry);

/* Stores `progress`, unless the stored state is by now later than `latest`: -ESTALE then. */
int entry_update(struct entry *entry, const struct entry_progress *progress,
                 enum entry_state latest);
/* The same, for a final state with its time and reason, which may be NULL. */
int entry_finish(struct entry *entry, enum entry_state state, const char *reason,
                 enum entry_state latest);

enum entry_lock {
    ENTRY_LOCK_RUNNER,   /* held until the result and the log are complete */
    ENTRY_LOCK_UNQUEUED, /* held until the job has its place in the broker's queue */
};

/* Takes both locks, which a forked process shares. -EBUSY if the job has a runner already. */
int entry_claim(struct entry *entry);
void entry_unlock(const struct entry *entry, enum entry_lock lock);
/* Waits until no runner holds the lock, and refreshes the entry. */
int entry_await(struct entry *entry, enum entry_lock lock);
