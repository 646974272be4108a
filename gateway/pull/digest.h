/* Hashes a file as the hub does. GnuTLS does the work, since libmicrohttpd needs it anyway. */
#pragma once

#include <gnutls/gnutls.h>

#include <gnutls/crypto.h>

#include "gateway/pull/hub.h"

/* A zeroed struct is not in use. */
struct file_digest {
    __typeof__(gnutls_hash_init) *gnutls_hash_init;
    __typeof__(gnutls_hash) *gnutls_hash;
    __typeof__(gnutls_hash_deinit) *gnutls_hash_deinit;
    gnutls_hash_hd_t handle;
};

/* Starts, or starts again. */
int file_digest_begin(struct file_digest *digest, const struct hub_file *file, struct error *error);
void file_digest_add(struct file_digest *digest, const void *data, size_t size);
/* Ends the digest, and returns whether it is the file's. */
bool file_digest_matches(struct file_digest *digest, const struct hub_file *file);
void file_digest_done(struct file_digest *digest);
