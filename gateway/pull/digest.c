#include "gateway/pull/digest.h"

#include <inttypes.h>

#include "common/library.h"
#include "common/text.h"

#define SHA256_BYTES 32

int file_digest_begin(struct file_digest *digest, const struct hub_file *file,
                      struct error *error) {
    static const struct library_symbol symbols[] = {
        LIBRARY_SYMBOL(struct file_digest, gnutls_hash_init),
        LIBRARY_SYMBOL(struct file_digest, gnutls_hash),
        LIBRARY_SYMBOL(struct file_digest, gnutls_hash_deinit),
        {0},
    };
    bool is_git_object = strlen(file->hash) != 2 * (size_t)SHA256_BYTES;
    void *library; /* never closed, like libcurl */
    char header[32];

    file_digest_done(digest);
    int r = library_open((const char *const[]){"libgnutls.so.30", NULL}, symbols, digest, &library,
                         error);
    if (r < 0)
        return r;
    if (digest->gnutls_hash_init(&digest->handle,
                                 is_git_object ? GNUTLS_DIG_SHA1 : GNUTLS_DIG_SHA256) < 0)
        return error_set(error, EIO, "GnuTLS cannot hash %s", file->path);

    if (is_git_object)
        file_digest_add(digest, header,
                        (size_t)snprintf(header, sizeof(header), "blob %" PRIu64, file->bytes) + 1);
    return 0;
}

void file_digest_add(struct file_digest *digest, const void *data, size_t size) {
    (void)digest->gnutls_hash(digest->handle, data, size);
}

bool file_digest_matches(struct file_digest *digest, const struct hub_file *file) {
    uint8_t bytes[SHA256_BYTES] = {0};
    char text[2 * SHA256_BYTES + 1];

    digest->gnutls_hash_deinit(TAKE_PTR(digest->handle), bytes);
    for (size_t i = 0; i < sizeof(bytes); i++)
        (void)snprintf(text + 2 * i, 3, "%02x", bytes[i]);
    return startswith(text, file->hash);
}

void file_digest_done(struct file_digest *digest) {
    if (digest->handle)
        digest->gnutls_hash_deinit(TAKE_PTR(digest->handle), NULL);
}
