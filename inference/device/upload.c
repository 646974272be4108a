#include "inference/device/upload.h"

#include <assert.h>
#include <pthread.h>
#include <sched.h>

#include "inference/device/memory.h"

/* A reader fills one of its slots while the other is on its way to the device. */
#define SLOTS_PER_READER 2
#define READERS_MAX (UPLOAD_RING_BYTES_MAX / UPLOAD_UNIT_BYTES_MAX / SLOTS_PER_READER)
/* Starting a reader pins its slots, which takes longer than reading less than this. */
#define BYTES_PER_READER_MIN (32 * MIB)
/* Weights that need repacking are read in steps of this size, which stay in a core's cache. */
#define REPACK_STEP_BYTES (256 * KIB)
/* Each slot is aligned as a buffer of its own would be. */
#define SLOT_ALIGNMENT 256

/* As many units of one upload as fill a slot. */
struct piece {
    const struct upload *upload;
    size_t first_unit, n_units;
};

struct transfer {
    struct device *device;
    const struct upload *uploads;
    size_t n_uploads;
    size_t slot_bytes;
    uint64_t total_bytes;

    pthread_mutex_t mutex; /* guards the rest */
    struct stream *stream;
    size_t next_upload, next_unit;
    uint64_t done_bytes;
    int failure;
    struct error reason;
};

struct reader {
    struct transfer *transfer;
    pthread_t thread;
    struct device_buffer slots;
    struct stream_event *slot_sent[SLOTS_PER_READER];
    void *unpacked;
    size_t n_pieces;
    struct error error;
};

static size_t unit_bytes(const struct upload *upload) {
    return MAX(upload->file_unit_bytes, upload->device_unit_bytes);
}

static bool transfer_next_piece(struct transfer *transfer, struct piece *ret) {
    bool found = false;

    pthread_mutex_lock(&transfer->mutex);
    while (!found && transfer->failure == 0 && transfer->next_upload < transfer->n_uploads) {
        const struct upload *upload = &transfer->uploads[transfer->next_upload];
        size_t n_left = upload->n_units - transfer->next_unit;

        found = n_left > 0;
        if (found) {
            *ret = (struct piece){upload, transfer->next_unit,
                                  MIN(n_left, transfer->slot_bytes / unit_bytes(upload))};
            transfer->next_unit += ret->n_units;
        } else {
            transfer->next_upload++;
            transfer->next_unit = 0;
        }
    }
    pthread_mutex_unlock(&transfer->mutex);
    return found;
}

/* Returns the bytes done so far. */
static uint64_t transfer_send(struct transfer *transfer, struct piece piece, const void *slot,
                              struct stream_event *sent) {
    const struct upload *upload = piece.upload;
    uint64_t done_bytes;

    pthread_mutex_lock(&transfer->mutex);
    stream_copy(transfer->stream,
                (char *)upload->destination + piece.first_unit * upload->device_unit_bytes, slot,
                piece.n_units * upload->device_unit_bytes);
    stream_record(transfer->stream, sent);
    done_bytes = transfer->done_bytes += piece.n_units * upload->file_unit_bytes;
    pthread_mutex_unlock(&transfer->mutex);
    return done_bytes;
}

static void transfer_fail(struct transfer *transfer, int failure, const struct error *reason) {
    pthread_mutex_lock(&transfer->mutex);
    if (transfer->failure == 0) {
        transfer->failure = failure;
        transfer->reason = *reason;
    }
    pthread_mutex_unlock(&transfer->mutex);
}

static int read_units(const struct upload *upload, size_t first_unit, size_t n_units, char *to,
                      struct error *error) {
    uint64_t offset = upload->file_offset_bytes + first_unit * upload->file_unit_bytes;
    size_t size = n_units * upload->file_unit_bytes;

    for (size_t done = 0; done < size;) {
        ssize_t n = pread(upload->fd, to + done, size - done, (off_t)(offset + done));

        if (n == 0)
            return error_set(error, EBADMSG, "the file is truncated: it ends inside the weights");
        if (n < 0 && errno != EINTR)
            return error_set(error, errno, "cannot read the weights: %m");
        done += MAX(n, 0);
    }
    return 0;
}

static int reader_fill(struct reader *reader, struct piece piece, char *slot) {
    const struct upload *upload = piece.upload;
    size_t units_per_step = MAX(REPACK_STEP_BYTES / upload->file_unit_bytes, 1);

    if (!upload->repack)
        return read_units(upload, piece.first_unit, piece.n_units, slot, &reader->error);

    for (size_t done = 0; done < piece.n_units; done += units_per_step) {
        size_t n_units = MIN(units_per_step, piece.n_units - done);
        int r =
            read_units(upload, piece.first_unit + done, n_units, reader->unpacked, &reader->error);
        if (r < 0)
            return r;
        upload->repack(upload, reader->unpacked, slot + done * upload->device_unit_bytes, n_units);
    }
    return 0;
}

static int reader_prepare(struct reader *reader) {
    struct transfer *transfer = reader->transfer;

    reader->unpacked = malloc(transfer->slot_bytes);
    if (!reader->unpacked)
        return error_oom(&reader->error);

    for (size_t i = 0; i < SLOTS_PER_READER; i++) {
        int r = stream_event_new(transfer->device, &reader->slot_sent[i], &reader->error);
        if (r < 0)
            return r;
    }
    return device_buffer_alloc(transfer->device, MEMORY_STAGING,
                               SLOTS_PER_READER * transfer->slot_bytes, &reader->slots,
                               &reader->error);
}

static void reader_done(struct reader *reader) {
    device_buffer_done(&reader->slots);
    for (size_t i = 0; i < SLOTS_PER_READER; i++)
        stream_event_free(reader->slot_sent[i]);
    free(reader->unpacked);
}

static int reader_run(struct reader *reader, upload_progress_fn progress, void *userdata) {
    struct transfer *transfer = reader->transfer;
    struct piece piece;

    while (transfer_next_piece(transfer, &piece)) {
        size_t index = reader->n_pieces++ % SLOTS_PER_READER;
        char *slot = (char *)reader->slots.data + index * transfer->slot_bytes;
        uint64_t done_bytes;
        int r;

        r = stream_event_wait(reader->slot_sent[index], &reader->error)
                ?: reader_fill(reader, piece, slot);
        if (r < 0)
            return r;

        done_bytes = transfer_send(transfer, piece, slot, reader->slot_sent[index]);
        r = progress ? progress(done_bytes, transfer->total_bytes, userdata) : 0;
        if (r < 0)
            return error_set(&reader->error, r, "the upload was stopped: %m");
    }
    return 0;
}

/* Each reader pins its own slots, so the first ones are already reading while the last are being
 * set up. If a reader cannot be set up, the others do its share. */
static void *reader_thread(void *userdata) {
    struct reader *reader = userdata;
    int r;

    if (reader_prepare(reader) < 0)
        return NULL;
    r = reader_run(reader, NULL, NULL);
    if (r < 0)
        transfer_fail(reader->transfer, r, &reader->error);
    return NULL;
}

static size_t count_readers(uint64_t total_bytes) {
    size_t wanted = MIN(DIV_ROUND_UP(total_bytes, BYTES_PER_READER_MIN), READERS_MAX);
    cpu_set_t cpus;

    if (sched_getaffinity(0, sizeof(cpus), &cpus) < 0)
        return wanted;
    return MIN(wanted, (size_t)CPU_COUNT(&cpus));
}

/* The calling thread is the first reader, and the one that reports progress. */
static int transfer_run(struct transfer *transfer, upload_progress_fn progress, void *userdata) {
    size_t n_wanted = count_readers(transfer->total_bytes), n_readers = 1;
    struct reader readers[READERS_MAX] = {{.transfer = transfer}};
    int r;

    r = reader_prepare(&readers[0]);
    for (; r >= 0 && n_readers < n_wanted; n_readers++) {
        struct reader *reader = &readers[n_readers];

        reader->transfer = transfer;
        if (pthread_create(&reader->thread, NULL, reader_thread, reader) != 0)
            break;
    }
    if (r >= 0)
        r = reader_run(&readers[0], progress, userdata);
    if (r < 0)
        transfer_fail(transfer, r, &readers[0].error);

    for (size_t i = 1; i < n_readers; i++)
        pthread_join(readers[i].thread, NULL);
    r = stream_wait(transfer->stream, &readers[0].error);
    if (r < 0)
        transfer_fail(transfer, r, &readers[0].error);

    for (size_t i = 0; i < n_readers; i++)
        reader_done(&readers[i]);
    return transfer->failure;
}

int device_upload(struct device *device, const struct upload *uploads, size_t n_uploads,
                  upload_progress_fn progress, void *userdata, struct error *error) {
    struct transfer transfer = {
        .device = device,
        .uploads = uploads,
        .n_uploads = n_uploads,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    int r;

    for (const struct upload *upload = uploads; upload < uploads + n_uploads; upload++) {
        size_t piece_bytes = MIN(upload->n_units * unit_bytes(upload), UPLOAD_UNIT_BYTES_MAX);

        assert(upload->file_unit_bytes > 0);
        assert(upload->repack || upload->file_unit_bytes == upload->device_unit_bytes);
        if (unit_bytes(upload) > UPLOAD_UNIT_BYTES_MAX)
            return error_set(error, E2BIG, "a row of weights takes %s, which is too large",
                             FORMAT_BYTES(unit_bytes(upload)));
        transfer.slot_bytes = MAX(transfer.slot_bytes, ROUND_UP(piece_bytes, SLOT_ALIGNMENT));
        transfer.total_bytes += upload->n_units * upload->file_unit_bytes;
    }
    if (transfer.total_bytes == 0)
        return 0;

    r = stream_new_default(device, &transfer.stream, error);
    if (r < 0)
        return r;
    r = transfer_run(&transfer, progress, userdata);
    stream_free(transfer.stream);
    if (r < 0)
        return error_set(error, r, "%s", transfer.reason.message);

    r = progress ? progress(transfer.total_bytes, transfer.total_bytes, userdata) : 0;
    return r < 0 ? error_set(error, r, "the upload was stopped: %m") : 0;
}
