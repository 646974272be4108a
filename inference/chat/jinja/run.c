#include "inference/chat/jinja/run.h"

#include <stdarg.h>

#include "common/units.h"

#define CHUNK_BYTES (64 * KIB)
#define DEPTH_MAX 256
#define STEP_CHARGE 16
#define BYTES_COPIED_PER_CHARGE 8

void run_free_chunks(struct jinja_run *run, struct chunk *first, const struct chunk *end) {
    for (struct chunk *next; first != end; first = next) {
        next = first->next;
        run_release(run, first->size);
        free(first);
    }
}

void run_done(struct jinja_run *run) {
    run_free_chunks(run, TAKE_PTR(run->chunks), NULL);
}

void run_fail(struct jinja_run *run, const char *format, ...) {
    char cause[256];
    va_list arguments;

    if (run->status < 0)
        return;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    run->status = error_set(run->error, EOPNOTSUPP, "line %u: %s", run->line, cause);
}

void run_fail_oom(struct jinja_run *run) {
    if (run->status == 0)
        run->status = error_oom(run->error);
}

bool run_charge(struct jinja_run *run, size_t amount) {
    if (amount > run->allowance)
        run_fail(run, "it takes too much time");
    else
        run->allowance -= amount;
    return run->status == 0;
}

bool run_hold(struct jinja_run *run, size_t size) {
    if (run->status == 0 && size > run->held_bytes_max - run->held_bytes) {
        run->is_full = true;
        run_fail(run, "it takes too much memory");
    }
    if (!run_charge(run, size / BYTES_COPIED_PER_CHARGE))
        return false;
    run->held_bytes += size;
    return true;
}

bool run_enter(struct jinja_run *run) {
    if (run->depth >= DEPTH_MAX)
        run_fail(run, "it nests too deeply");
    if (!run_charge(run, STEP_CHARGE))
        return false;
    run->depth++;
    return true;
}

void *run_alloc(struct jinja_run *run, size_t size) {
    struct chunk *chunk = run->chunks;

    if (run->status < 0)
        return NULL;

    size = ROUND_UP(size, alignof(max_align_t));
    if (!chunk || size > chunk->size - chunk->used) {
        /* Chunks grow with the total, so that a collection has few to search. */
        size_t chunk_size = MAX(size, CHUNK_BYTES + run->held_bytes / 16);

        if (!run_hold(run, chunk_size))
            return NULL;
        chunk = calloc(1, sizeof(*chunk) + chunk_size);
        if (!chunk) {
            run_fail_oom(run);
            return NULL;
        }
        chunk->size = chunk_size;
        chunk->next = run->chunks;
        run->chunks = chunk;
    }

    chunk->used += size;
    return chunk->data + chunk->used - size;
}
