/* An outside engine's process, as the gateway sees it: through its keeper.
 *
 * Call engine_process_update() when `keeper.pidfd` or engine_process_output_fd() is readable. */
#pragma once

#include "common/json.h"
#include "common/subprocess.h"
#include "gateway/catalog/words.h"

struct engine_process {
    struct subprocess keeper; /* its `status` is the engine's */
    unsigned port;
    struct buffer output; /* the end of what the latest engine wrote */
    usec_t last_output_usec;
    bool output_ended;
};

#define ENGINE_PROCESS_INIT ((struct engine_process){.keeper = SUBPROCESS_INIT})
void engine_process_done(struct engine_process *process);

/* Starts the keeper alone, so that the lease can name it before it is granted. */
int engine_process_hold(struct engine_process *process, struct error *error);
/* Chooses a port and runs the command, with ${PORT} and ${HOST} filled in there and in the
 * environment. `folder` may be NULL. */
int engine_process_start(struct engine_process *process, const struct words *command,
                         const struct words *environment, const char *folder, const cJSON *grant,
                         struct error *error);
/* If the keeper hangs, engine_process_update() kills it at `keeper.deadline_usec`. */
void engine_process_stop(struct engine_process *process);

static inline bool engine_process_is_alive(const struct engine_process *process) {
    return process->keeper.pid > 0;
}
int engine_process_output_fd(const struct engine_process *process); /* negative if there is none */
void engine_process_update(struct engine_process *process);
/* The last few lines of the output. */
const char *engine_process_last_lines(const struct engine_process *process);

/* The name of the container that a podman or docker command runs, or NULL. */
const char *command_container_name(const struct words *command);
