/* The models that a gateway serves: those of its config file, its folder and the hub's cache, in
 * that order of precedence; or else one model alone, which answers to any name. */
#pragma once

#include "gateway/catalog/entry.h"

/* Set the first group, whose strings are borrowed and may be NULL, and zero the rest. */
struct catalog {
    const char *config_path, *folder, *only_model;

    struct entry_list configured;
    struct entry_list entries; /* all of them */
};

void catalog_done(struct catalog *catalog);

/* Reads the config file, and then does catalog_rescan(). After an error nothing has changed. */
int catalog_read(struct catalog *catalog, struct error *error);
/* Looks through the folder and the cache again. */
int catalog_rescan(struct catalog *catalog, struct error *error);

/* The entry that a client means, or NULL. With no name, that is the one called "default". */
const struct model_entry *catalog_find(const struct catalog *catalog, const char *name);

/* Where the config file is if none is named, for the caller to free. */
char *catalog_default_config_path(void);

struct model_file_facts {
    uint64_t bytes;       /* of all its parts, or BYTES_UNKNOWN */
    usec_t modified_usec; /* CLOCK_REALTIME, or 0 */
};

/* `model` is a path or a name on the hub, or NULL. */
struct model_file_facts model_file_facts(const char *model);
