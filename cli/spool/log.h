/* A submitted job's output. It is kept in files named log.0, log.1 and so on, each of half the
 * limit. Only the newest two are kept, so a long job loses the beginning of its output. */
#pragma once

#include "cli/spool/entry.h"

/* Start from JOB_LOG_INIT, and set the first two. */
struct job_log {
    int folder_fd;
    uint64_t limit_bytes;

    int fd;
    uint64_t number, size_bytes; /* of the file that is being written */
    uint64_t lost_bytes;         /* that could not be written */
};

#define JOB_LOG_INIT ((struct job_log){.fd = -EBADF})
void job_log_done(struct job_log *log);

/* Never fails. What does not fit on the disk is dropped and counted, so that the job goes on. */
void job_log_write(struct job_log *log, const char *data, size_t size);

/* Copies the log to standard output, and with `follow` goes on until the job has ended. */
int job_log_print(struct entry *entry, bool follow);
