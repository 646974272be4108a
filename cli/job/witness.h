/* Tells a signal that was sent to the whole process group from one sent to berthctl alone.
 *
 * The job shares the group, so it has had the first kind already and must not get it again. Nothing
 * in a signal says how it was addressed. So a third process, the witness, sits in the group with
 * every signal blocked, and is asked whether it got one too. */
#pragma once

#include <sys/types.h>

#include "common/macro.h"

struct witness {
    pid_t pid; /* 0 if there is none */
    int fd;
};

#define WITNESS_INIT ((struct witness){.fd = -EBADF})

int witness_start(struct witness *witness);
void witness_done(struct witness *witness);

/* Makes the witness drop the signals that it has had so far. */
void witness_forget(const struct witness *witness);

/* Whether the witness also got the signal that berthctl has just taken. If it does not answer, the
 * result is false, because it is better for the job to get a signal twice than never. */
bool witness_shared_signal(const struct witness *witness, int signal_number, pid_t sender);
