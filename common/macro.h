/* Cleanup attributes and the few macros that every folder uses. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define _cleanup_(f) __attribute__((cleanup(f)))
#define _printf_(format_index, first_index) \
    __attribute__((format(printf, format_index, first_index)))
#define _unused_ __attribute__((unused))

#define ELEMENTSOF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

/* These evaluate their arguments twice. */
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define DIV_ROUND_UP(n, d) (((n) + (d) - 1) / (d))
#define ROUND_UP(n, d) (DIV_ROUND_UP(n, d) * (d))

/* Hands a value to its next owner, and leaves nothing for the cleanup attribute. This is only for
 * ownership: to test and set a flag, write the `if` and the assignment. */
#define TAKE_VALUE(variable, nothing)             \
    ({                                            \
        __typeof__(variable) taken_ = (variable); \
        (variable) = (nothing);                   \
        taken_;                                   \
    })
#define TAKE_PTR(pointer) TAKE_VALUE(pointer, NULL)
#define TAKE_FD(fd) TAKE_VALUE(fd, -EBADF)

/* Defines funcp(), for _cleanup_(funcp) on a variable of the given pointer type. */
#define DEFINE_CLEANUP(type, func)                                                       \
    static inline void func##p(type *pointer) { /* NOLINT(bugprone-macro-parentheses) */ \
        if (*pointer)                                                                    \
            (void)func(*pointer);                                                        \
    }                                                                                    \
    struct swallow_semicolon

/* -errno, in a way that tells compilers and analysers that the result is negative. */
static inline int negative_errno(void) {
    int r = -errno;
    return r < 0 ? r : -EIO;
}

/* Closes fd if it is open, keeps errno, and returns a value to store in its place. */
static inline int safe_close(int fd) {
    if (fd >= 0) {
        int saved = errno;
        (void)close(fd);
        errno = saved;
    }
    return -EBADF;
}

static inline void freep(void *pointer) {
    free(*(void **)pointer);
}

static inline void closep(const int *fd) {
    (void)safe_close(*fd);
}

DEFINE_CLEANUP(FILE *, fclose);
DEFINE_CLEANUP(DIR *, closedir);

#define _cleanup_free_ _cleanup_(freep)
#define _cleanup_close_ _cleanup_(closep)
#define _cleanup_fclose_ _cleanup_(fclosep)
#define _cleanup_closedir_ _cleanup_(closedirp)
