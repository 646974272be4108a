/* Moves weights from files into device memory through a bounded ring of staging buffers, reading
 * on several threads. The runtime is never given a mapped file, because that has hung amdgpu
 * machines. The host keeps no second copy, because on an APU both copies would fill the same RAM.
 */
#pragma once

#include "inference/device/stream.h"

#define UPLOAD_RING_BYTES_MAX (64 * MIB)
#define UPLOAD_UNIT_BYTES_MAX (2 * MIB)

/* A run of units, such as a matrix's rows, which are moved and repacked whole. */
struct upload {
    int fd;
    uint64_t file_offset_bytes;
    size_t n_units;
    size_t file_unit_bytes;
    size_t device_unit_bytes; /* the same, unless `repack` changes the size */
    void *destination;        /* on the device, where the units go one after another */

    /* Optional: rewrites some of the units on their way. Called on several threads at once. */
    void (*repack)(const struct upload *upload, const void *from, void *to, size_t n_units);
    const void *userdata;
};

/* Called on the thread that called device_upload(). The counts are of bytes read from the files.
 * Returning a negative errno stops the upload. */
typedef int (*upload_progress_fn)(uint64_t done_bytes, uint64_t total_bytes, void *userdata);

/* Returns once everything is on the device and the ring is freed. `progress` may be NULL. */
int device_upload(struct device *device, const struct upload *uploads, size_t n_uploads,
                  upload_progress_fn progress, void *userdata, struct error *error);
