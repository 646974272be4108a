/* Process identity, always from the real /proc. */
#pragma once

#include <sys/types.h>

#include "common/macro.h"

/* The signals that a process brings on itself by a fault, for an array's initialiser. */
#define CRASH_SIGNALS SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV

/* A PID is reused; a PID with its start time is not. */
struct process_id {
    pid_t pid;
    uint64_t start_ticks; /* field 22 of /proc/PID/stat */
};

struct process_stat {
    struct process_id id;
    pid_t parent;
    char name[16];      /* the process chooses it: any bytes */
    uint64_t cpu_ticks; /* its own, and those of the children that it has waited for */
    bool stopped;       /* by a signal or a debugger */
    bool kernel_thread;
    bool exited;              /* a zombie with no thread left; it holds nothing */
    bool forked_without_exec; /* a subshell, for one */
};

static inline bool process_id_equal(struct process_id a, struct process_id b) {
    return a.pid == b.pid && a.start_ticks == b.start_ticks;
}

/* For qsort() and bsearch(): orders two process ids by PID, then by start time. */
int process_id_compare(const void *a, const void *b);

int process_stat_parse(const char *line, struct process_stat *ret);
/* -ESRCH if there is no such process. */
int process_stat_read(pid_t pid, struct process_stat *ret);

bool process_is_alive(struct process_id id);

/* A pidfd for exactly this process; -ESRCH if it has exited or its PID has a new owner. */
int process_open(struct process_id id);
/* Signals exactly this process, and never a later one with the same PID. */
int process_signal(struct process_id id, int signal_number);

/* The path of another of Berth's programs, which is installed beside the running one. */
int process_sibling_program(const char *name, char **ret_path);

/* Raises the soft limit to the hard one. The usual soft limit, 1,024, exists only for select(). */
void process_raise_descriptor_limit(void);

/* Opens a placeholder for each standard stream that the caller closed, so that no other descriptor
 * gets its number. The placeholders close again on exec. */
void process_reserve_standard_streams(void);
