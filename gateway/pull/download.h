/* Downloads a model into the hub's cache, by the rules of the hub's own tools, so that each can use
 * and resume what the other has fetched. */
#pragma once

#include "gateway/pull/hub.h"

struct download {
    const struct hub *hub;
    const struct hub_model *model;
    void (*on_progress)(const char *path, uint64_t done_bytes,
                        uint64_t total_bytes); /* may be NULL */

    char *folder, *locks_folder; /* the repository's */
};

/* Set the first group, and zero the rest. */
int download_open(struct download *download, struct error *error);
void download_done(struct download *download);

/* How many bytes have still to come. */
uint64_t download_missing_bytes(const struct download *download);
/* Fetches and checks them. The path of the model's first file is the caller's to free. After an
 * error, what has come is kept for the next try, unless it was wrong. */
int download_run(const struct download *download, char **ret_path, struct error *error);
