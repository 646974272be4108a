#include "inference/chat/jinja/collect.h"

#include <string.h>

#include "common/units.h"

#define GARBAGE_BYTES_MIN MIB

struct collection {
    const struct collector *collector;
    struct chunk *chunks;       /* the loop's, which end at collector.chunk */
    struct value_list *pending; /* copies whose items have not been moved yet */
};

void collector_note_change(struct jinja_run *run, struct value_list *list) {
    if (list->is_changed)
        return;
    list->is_changed = true;
    list->next = run->changed;
    run->changed = list;
}

/* Waiting until the memory has grown by half keeps the copying linear in what is allocated. */
static size_t next_collection(const struct jinja_run *run) {
    return run->held_bytes + run->held_bytes / 2 + GARBAGE_BYTES_MIN;
}

struct collector collector_start(struct jinja_run *run) {
    return (struct collector){run, run->chunks, run->chunks ? run->chunks->used : 0,
                              next_collection(run)};
}

static bool lies_in(const struct chunk *chunk, size_t offset, const void *pointer) {
    return (uintptr_t)pointer - (uintptr_t)(chunk->data + offset) <= chunk->size - offset;
}

static bool is_the_loops(const struct collection *collection, const void *pointer) {
    const struct collector *collector = collection->collector;

    for (const struct chunk *chunk = collection->chunks; chunk != collector->chunk;
         chunk = chunk->next)
        if (lies_in(chunk, 0, pointer))
            return true;
    return lies_in(collector->chunk, collector->offset, pointer);
}

static void *copy(struct collection *collection, const void *memory, size_t size) {
    void *moved = run_alloc(collection->collector->run, size);

    return moved ? memcpy(moved, memory, size) : NULL;
}

static void move_bytes(struct collection *collection, const char **bytes, size_t size) {
    if (*bytes && is_the_loops(collection, *bytes))
        *bytes = copy(collection, *bytes, size) ?: *bytes;
}

static struct value_list *move_list(struct collection *collection, struct value_list *list) {
    if (!is_the_loops(collection, list))
        return list;
    if (!list->moved) {
        struct value_list moved = {list->items, list->count, list->capacity,
                                   .next = collection->pending};

        list->moved = copy(collection, &moved, sizeof(moved));
        collection->pending = list->moved ?: collection->pending;
    }
    return list->moved ?: list;
}

static void move_items(struct collection *collection, struct value_list *list) {
    if (!list->items)
        return;
    if (is_the_loops(collection, list->items)) {
        list->items =
            copy(collection, list->items, list->count * sizeof(*list->items)) ?: list->items;
        list->capacity = list->count;
    }
    for (size_t i = 0; i < list->count && run_charge(collection->collector->run, 1); i++) {
        struct value *item = &list->items[i];

        if (item->type == VALUE_STRING) {
            move_bytes(collection, &item->string.bytes, item->string.size);
            move_bytes(collection, &item->string.is_markup, item->string.size);
        } else if (value_has_list(*item)) {
            item->list = move_list(collection, item->list);
        }
    }
}

static void move_reachable(struct collection *collection) {
    struct jinja_run *run = collection->collector->run;

    /* A changed list of the loop's own is kept only if an older one leads to it. */
    for (struct value_list **link = &run->changed; *link && run_charge(run, 1);) {
        if (is_the_loops(collection, *link)) {
            *link = (*link)->next;
        } else {
            move_items(collection, *link);
            link = &(*link)->next;
        }
    }
    while (collection->pending) {
        struct value_list *list = collection->pending;

        collection->pending = list->next;
        move_items(collection, list);
    }
}

void collector_run(struct collector *collector) {
    struct jinja_run *run = collector->run;
    struct collection collection = {collector, run->chunks};

    if (run->held_bytes < collector->next_held_bytes || !collector->chunk || run->status < 0)
        return;

    /* The copies go into new chunks. */
    run->chunks = collector->chunk;
    run->chunks->used = run->chunks->size;
    move_reachable(&collection);

    if (run->status == 0) {
        run_free_chunks(run, collection.chunks, collector->chunk);
    } else {
        /* Some values were not moved, so their chunks must last as long as the run. */
        struct chunk **link = &run->chunks;
        while (*link != collector->chunk)
            link = &(*link)->next;
        *link = collection.chunks;
    }
    collector->next_held_bytes = next_collection(run);
}
