/* One model's name and settings. An entry does not change once it is in the catalog, and it is
 * counted, because an engine keeps the entry that it was started from across a reload. */
#pragma once

#include "common/units.h"
#include "gateway/catalog/words.h"

/* A zero, NULL or infinite setting is not set, and then the command line's applies. */
struct model_entry {
    unsigned n_references;
    char *name;
    struct words aliases; /* patterns, for fnmatch() */
    bool keep;
    usec_t idle_usec, min_turn_usec, start_timeout_usec;
    bool has_idle;

    /* An engine must start again if one of these changes. */
    char *model; /* a path, or a name on the hub; NULL if there is a command */
    struct words command, environment;
    char *folder; /* where the command runs; NULL for the gateway's own */
    char *ready_path;
    const char *device, *priority, *speculate;
    unsigned context, parallel;
    uint64_t vram_bytes, host_bytes;
};

/* `model` may be NULL. */
struct model_entry *model_entry_new(const char *name, const char *model);
struct model_entry *model_entry_ref(struct model_entry *entry);
void model_entry_unref(struct model_entry *entry);
DEFINE_CLEANUP(struct model_entry *, model_entry_unref);

/* Whether an engine that was started from one entry suits the other too. */
bool model_entry_starts_alike(const struct model_entry *a, const struct model_entry *b);

/* A zeroed struct is an empty list. */
struct entry_list {
    struct model_entry **items;
    size_t count;
};

void entry_list_done(struct entry_list *list);
/* Takes the reference, which is NULL if the entry could not be made. Returns 0 or -ENOMEM. */
int entry_list_take(struct entry_list *list, struct model_entry *entry);
/* The entry with this name or alias, in any letter case, or NULL. An alias is taken literally. */
struct model_entry *entry_list_find(const struct entry_list *list, const char *name);
