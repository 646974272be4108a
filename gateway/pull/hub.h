/* Requests to the Hugging Face hub, or to the mirror that $HF_ENDPOINT names. They block. */
#pragma once

#include "common/http/client.h"
#include "common/hub-name.h"

struct hub {
    struct http_client *http;
    char *endpoint;
    char *token; /* NULL if there is none */
    struct hub_name name;
};

/* Fills a zeroed struct. */
int hub_open(struct hub *hub, const char *name, struct error *error);
void hub_done(struct hub *hub);

struct hub_file {
    char *path; /* in the repository */
    uint64_t bytes;
    char hash[65]; /* a large file's SHA-256, or a small one's id in git; it names the blob too */
};

/* One model's files, all of one commit. A zeroed struct is empty. */
struct hub_model {
    char commit[65];
    struct hub_file *files;
    size_t n_files;
};

void hub_model_done(struct hub_model *model);
/* Finds the files that the name means. If there are none, the error lists what there is. */
int hub_find_model(const struct hub *hub, struct hub_model *ret, struct error *error);

/* Takes the next bytes of a file. `offset` is 0 if the server has started from the beginning. */
typedef int hub_data_handler(uint64_t offset, const char *data, size_t size, void *userdata);

/* Fetches a file from `offset` on. -EAGAIN means that trying again may help. */
int hub_fetch(const struct hub *hub, const char *commit, const char *path, uint64_t offset,
              hub_data_handler *handler, void *userdata, struct error *error);
