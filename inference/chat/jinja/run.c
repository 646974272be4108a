#include "inference/chat/jinja/run.h"

#include <stdalign.h>
#include <stdarg.h>

#include "common/units.h"

#define CHUNK_BYTES (64 * KIB)
#define DEPTH_MAX 256
#define STEP_CHARGE 16

struct chunk {
    struct chunk *next;
    size_t used, size;
    alignas(max_align_t) char data[];
};

void run_done(struct run *run) {
    while (run->chunks) {
        void *first = run->chunks;
        run->chunks = run->chunks->next;
        free(first);
    }
}

void run_fail(struct run *run, const char *format, ...) {
    char cause[256];
    va_list arguments;

    if (run->status < 0)
        return;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    run->status = error_set(run->error, EOPNOTSUPP, "line %u: %s", run->line, cause);
}

void run_fail_oom(struct run *run) {
    if (run->status == 0)
        run->status = error_oom(run->error);
}

bool run_charge(struct run *run, size_t amount) {
    if (amount > run->allowance)
        run_fail(run, "it takes too much time or memory");
    else
        run->allowance -= amount;
    return run->status == 0;
}

bool run_enter(struct run *run) {
    if (run->depth >= DEPTH_MAX)
        run_fail(run, "it nests too deeply");
    if (!run_charge(run, STEP_CHARGE))
        return false;
    run->depth++;
    return true;
}

void *run_alloc(struct run *run, size_t size) {
    size = ROUND_UP(size, alignof(max_align_t));
    if (!run_charge(run, size))
        return NULL;

    struct chunk *chunk = run->chunks;
    if (!chunk || size > chunk->size - chunk->used) {
        chunk = calloc(1, sizeof(*chunk) + MAX(size, CHUNK_BYTES));
        if (!chunk) {
            run_fail_oom(run);
            return NULL;
        }
        chunk->size = MAX(size, CHUNK_BYTES);
        chunk->next = run->chunks;
        run->chunks = chunk;
    }

    chunk->used += size;
    return chunk->data + chunk->used - size;
}
