#include "gateway/catalog/entry.h"

#include <strings.h>

#include "common/array.h"
#include "common/text.h"

#define START_TIMEOUT_DEFAULT_USEC (10 * USEC_PER_MINUTE)

struct model_entry *model_entry_new(const char *name, const char *model) {
    _cleanup_(model_entry_unrefp) struct model_entry *entry = malloc(sizeof(*entry));
    if (!entry)
        return NULL;

    *entry = (struct model_entry){
        .n_references = 1,
        .name = strdup(name),
        .model = model ? strdup(model) : NULL,
        .min_turn_usec = USEC_INFINITY,
        .start_timeout_usec = START_TIMEOUT_DEFAULT_USEC,
    };
    return entry->name && (entry->model || !model) ? TAKE_PTR(entry) : NULL;
}

struct model_entry *model_entry_ref(struct model_entry *entry) {
    entry->n_references++;
    return entry;
}

void model_entry_unref(struct model_entry *entry) {
    if (!entry || --entry->n_references > 0)
        return;

    free(entry->name);
    words_done(&entry->aliases);
    free(entry->model);
    words_done(&entry->command);
    words_done(&entry->environment);
    free(entry->folder);
    free(entry->ready_path);
    free(entry);
}

static bool same_text(const char *a, const char *b) {
    return streq(a ?: "", b ?: "");
}

static bool same_words(const struct words *a, const struct words *b) {
    for (size_t i = 0; i < MIN(a->count, b->count); i++)
        if (!streq(a->items[i], b->items[i]))
            return false;
    return a->count == b->count;
}

bool model_entry_starts_alike(const struct model_entry *a, const struct model_entry *b) {
    return same_text(a->model, b->model) && same_words(&a->command, &b->command) &&
           same_words(&a->environment, &b->environment) && same_text(a->folder, b->folder) &&
           same_text(a->ready_path, b->ready_path) && same_text(a->device, b->device) &&
           same_text(a->priority, b->priority) && same_text(a->speculate, b->speculate) &&
           a->context == b->context && a->parallel == b->parallel &&
           a->vram_bytes == b->vram_bytes && a->host_bytes == b->host_bytes;
}

void entry_list_done(struct entry_list *list) {
    for (size_t i = 0; i < list->count; i++)
        model_entry_unref(list->items[i]);
    free((void *)list->items);
    *list = (struct entry_list){0};
}

int entry_list_take(struct entry_list *list, struct model_entry *entry) {
    /* NOLINTNEXTLINE(bugprone-sizeof-expression): the items are pointers */
    if (entry && ARRAY_APPEND(list->items, list->count, entry) >= 0)
        return 0;
    model_entry_unref(entry);
    return -ENOMEM;
}

struct model_entry *entry_list_find(const struct entry_list *list, const char *name) {
    for (size_t i = 0; i < list->count; i++) {
        struct model_entry *entry = list->items[i];

        if (strcasecmp(entry->name, name) == 0)
            return entry;
        for (size_t k = 0; k < entry->aliases.count; k++)
            if (strcasecmp(entry->aliases.items[k], name) == 0)
                return entry;
    }
    return NULL;
}
