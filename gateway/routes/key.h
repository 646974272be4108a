/* The key of a gateway's port. `berthctl models` needs it even when the gateway made it up, so the
 * gateway hands it to its own user on an abstract Unix socket that is named after the port. */
#pragma once

#include "common/error.h"

#define GATEWAY_KEY_SIZE 1024

/* Reads $BERTH_API_KEY, less the white space and byte order mark that a file leaves around it.
 * `key` is empty if the variable is. */
int gateway_key_from_environment(char key[static GATEWAY_KEY_SIZE], struct error *error);

/* Returns the listening socket. `authority` is the port's, such as "127.0.0.1:8000". */
int gateway_key_listen(const char *authority);
/* Answers one connection, if there is one. */
void gateway_key_answer(int listen_fd, const char *key);
/* Leaves `key` empty if that gateway does not give it. */
void gateway_key_fetch(const char *authority, char key[static GATEWAY_KEY_SIZE]);
