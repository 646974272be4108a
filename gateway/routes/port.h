/* The part of `berthctl serve` that stays while leases come and go: the port, the key, the open
 * connections, and the answers that need no model. */
#pragma once

#include <pthread.h>

#include "common/api/server.h"
#include "common/random.h"

struct front {
    struct api_server *server;
    char url[96];
    char *model_id;
    const char *key;
    char made_key[KEY_SIZE]; /* empty if the key was given */

    pthread_mutex_t lock;
    cJSON *model_list; /* under the lock */
};

#define FRONT_INIT ((struct front){.lock = PTHREAD_MUTEX_INITIALIZER})

/* `key` is borrowed; if it is empty, one is made. */
int front_open(struct front *front, const char *address, const char *key, const char *model_path,
               struct error *error);
void front_done(struct front *front);

/* Takes what a worker has said about the model and its device, to answer with from now on. */
void front_set_model_list(struct front *front, cJSON *list);
