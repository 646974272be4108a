/* The command that runs under a lease. It is forked before the request is queued, and held just
 * short of exec() until the grant. So the broker knows its PID from the start, and a handoff waits
 * for no fork. It keeps the caller's process group and descriptors. */
#pragma once

#include <signal.h>

#include "common/error.h"
#include "common/json.h"

enum command_state {
    COMMAND_NONE,
    COMMAND_HELD,
    COMMAND_RUNNING,
    COMMAND_EXITED,
};

/* What the forked process does before it waits, and if it cannot exec. */
struct command_hooks {
    void (*after_fork)(void *userdata); /* restores the signal mask and dispositions */
    void (*exec_failed)(const struct error *error, void *userdata);
    void *userdata;
};

struct command {
    char *const *argv;
    char *program; /* argv[0], found in $PATH */

    enum command_state state;
    pid_t pid;
    int wait_status; /* in COMMAND_EXITED */
    int grant_fd;    /* the held process waits for the grant on the other end */
    char *cgroup;
};

#define COMMAND_INIT ((struct command){.grant_fd = -EBADF})
/* A command that is still held never runs. One that runs is left running. */
void command_done(struct command *command);

/* Fails for a program that is not there, before anyone is drained or kept waiting for it. */
int command_init(struct command *command, char *const *argv, struct error *error);
/* Forks a process and holds it. This may be called again once that process has exited. */
int command_hold(struct command *command, const struct command_hooks *hooks);
/* Lets the held process exec, with the grant's environment and OOM score. */
int command_start(struct command *command, const cJSON *grant);
/* Instead of those two: the calling process becomes the command. Returns only on failure. */
int command_exec(const struct command *command, const cJSON *grant, struct error *error);

/* The caller reaps its children, and passes on what waitpid() gave for any of them. */
void command_reaped(struct command *command, pid_t pid, int wait_status);
/* Does nothing unless the command is running. */
void command_signal(const struct command *command, int signal_number);
