/* The hub's standard cache, which its own tools and llama.cpp share.
 *
 * A repository is the folder models--OWNER--REPO. In it, blobs/HASH holds a file's bytes,
 * snapshots/COMMIT/PATH links to that, and refs/main names the newest commit. */
#pragma once

#include "common/hub-name.h"

/* These are for the caller to free, and NULL if memory ran out. */
char *hub_home(void);
char *hub_cache_root(void);
char *hub_cache_folder_name(const char *repository);

/* The path of the model's first file. -ENOENT unless every part has been downloaded. */
int hub_cache_find(const char *name, char **ret_path, struct error *error);

/* Calls `on_model` for each whole model, with a name by which hub_cache_find() finds it. A model
 * that is in several commits comes for each, newest first. Stops at the first negative result. */
int hub_cache_visit(int (*on_model)(const char *name, const char *path, void *userdata),
                    void *userdata);
