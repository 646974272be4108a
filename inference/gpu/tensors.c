#include "inference/gpu/tensors.h"

#include "common/array.h"
#include "inference/device/upload.h"
#include "inference/gpu/repack.h"

void mirrored_done(struct mirrored *mirrored) {
    device_buffer_done(&mirrored->buffer);
    device_buffer_done(&mirrored->staging);
}

int mirrored_host_side(struct mirrored *mirrored, void **ret, struct error *error) {
    const struct device_buffer *buffer = &mirrored->buffer;

    if (!buffer->unified && !mirrored->staging.data) {
        int r = device_buffer_alloc(buffer->device, MEMORY_STAGING, buffer->size_bytes,
                                    &mirrored->staging, error);
        if (r < 0)
            return r;
    }
    *ret = buffer->unified ? buffer->data : mirrored->staging.data;
    return 0;
}

void mirrored_download(const struct mirrored *mirrored, struct stream *stream, size_t size_bytes) {
    if (!mirrored->buffer.unified)
        stream_copy(stream, mirrored->staging.data, mirrored->buffer.data, size_bytes);
}

void mirrored_upload(const struct mirrored *mirrored, struct stream *stream, size_t size_bytes) {
    if (!mirrored->buffer.unified)
        stream_copy(stream, mirrored->buffer.data, mirrored->staging.data, size_bytes);
}

static int allocate_tensor(struct tensors *tensors, size_t index, const struct tensor_plan *planned,
                           struct device *device, struct error *error) {
    struct device_buffer *buffer = &tensors->buffers[index].buffer;
    int r = 0;

    switch (planned->home) {
    case HOME_NONE:
        break;
    case HOME_HOST:
        tensors->host_state[index] = calloc(1, planned->bytes);
        if (!tensors->host_state[index])
            return error_oom(error);
        break;
    case HOME_RESIDENT:
        tensors->on_device[index] = (uint8_t *)tensors->resident.data + planned->offset_bytes;
        break;
    case HOME_PRIVATE:
    case HOME_SHARED:
        r = device_buffer_alloc(device,
                                planned->home == HOME_SHARED ? MEMORY_SHARED : MEMORY_RESIDENT,
                                planned->bytes, buffer, error);
        tensors->on_device[index] = buffer->data;
        break;
    }
    return r;
}

static int allocate(struct tensors *tensors, const struct plan *plan, struct device *device,
                    struct error *error) {
    int r = 0;

    if (plan->resident_bytes > 0)
        r = device_buffer_alloc(device, MEMORY_RESIDENT, plan->resident_bytes, &tensors->resident,
                                error);
    for (size_t i = 0; r >= 0 && i < N_SCRATCH; i++)
        if (plan->scratch.bytes[i] > 0)
            r = device_buffer_alloc(device, MEMORY_RESIDENT, plan->scratch.bytes[i],
                                    &tensors->scratch[i], error);
    for (size_t i = 0; r >= 0 && i < tensors->n_tensors; i++)
        r = allocate_tensor(tensors, i, &plan->tensors[i], device, error);
    return r;
}

static void repack_upload(const struct upload *upload, const void *from, void *to, size_t n_rows) {
    const struct tensor *matrix = upload->userdata;

    repack_rows(matrix->type, matrix->columns, from, to, n_rows);
}

/* A weight takes one upload for each run of it that lies in one piece in the file. */
static size_t upload_count(const struct tensor *weight) {
    return weight->layer_gap_bytes > 0 ? weight->depth : 1;
}

static struct upload upload_of(const struct tensor *weight, size_t run,
                               const struct tensor_plan *planned, uint8_t *destination) {
    size_t n_rows = (size_t)weight->depth * weight->rows, n_runs = upload_count(weight);

    return (struct upload){
        .fd = weight->fd,
        .file_offset_bytes = weight->file_offset + weight_layer_offset(weight, run),
        .n_units = n_rows / n_runs,
        .file_unit_bytes = weight->bytes / n_rows,
        .device_unit_bytes = planned->bytes / n_rows,
        .destination = destination + run * (planned->bytes / n_runs),
        .repack = planned->packed ? repack_upload : NULL,
        .userdata = weight,
    };
}

/* Writes a weight that is in no file, such as a computed one. */
static int write_weight(const struct tensors *tensors, const struct tensor *weight,
                        const struct tensor_plan *planned, struct error *error) {
    _cleanup_free_ void *packed = NULL;

    if (planned->packed) {
        packed = malloc(planned->bytes);
        if (!packed)
            return error_oom(error);
        repack_rows(weight->type, weight->columns, weight->data, packed,
                    (size_t)weight->depth * weight->rows);
    }
    return device_buffer_write(&tensors->resident, planned->offset_bytes, packed ?: weight->data,
                               planned->bytes, error);
}

static int load_weights(const struct tensors *tensors, const struct program *program,
                        const struct plan *plan, struct device *device,
                        const struct backend_options *options, struct error *error) {
    _cleanup_free_ struct upload *uploads = NULL;
    size_t n_uploads = 0;

    for (size_t i = 0; i < program->n_tensors; i++) {
        const struct tensor *tensor = program->tensors[i];

        if (tensor->role != ROLE_WEIGHT || plan->tensors[i].home != HOME_RESIDENT)
            continue;
        if (tensor->fd >= 0) {
            for (size_t run = 0; run < upload_count(tensor); run++)
                if (ARRAY_APPEND(uploads, n_uploads,
                                 upload_of(tensor, run, &plan->tensors[i], tensors->on_device[i])) <
                    0)
                    return error_oom(error);
            continue;
        }
        int r = write_weight(tensors, tensor, &plan->tensors[i], error);
        if (r < 0)
            return r;
    }
    if (n_uploads == 0)
        return 0;
    return device_upload(device, uploads, n_uploads, options->on_progress, options->userdata,
                         error);
}

int tensors_load(struct tensors *tensors, const struct program *program, const struct plan *plan,
                 struct device *device, const struct backend_options *options,
                 struct error *error) {
    int r;

    *tensors = (struct tensors){
        .on_device = calloc(program->n_tensors, sizeof(*tensors->on_device)),
        .buffers = calloc(program->n_tensors, sizeof(*tensors->buffers)),
        .host_state = calloc(program->n_tensors, sizeof(*tensors->host_state)),
    };
    if (!tensors->on_device || !tensors->buffers || !tensors->host_state)
        return error_oom(error);
    tensors->n_tensors = program->n_tensors;

    r = allocate(tensors, plan, device, error);
    if (r < 0)
        return r;
    return load_weights(tensors, program, plan, device, options, error);
}

void tensors_done(struct tensors *tensors) {
    for (size_t i = 0; i < tensors->n_tensors; i++) {
        mirrored_done(&tensors->buffers[i]);
        free(tensors->host_state[i]);
    }
    for (size_t i = 0; i < N_SCRATCH; i++)
        device_buffer_done(&tensors->scratch[i]);
    device_buffer_done(&tensors->resident);
    free(tensors->on_device);
    free(tensors->buffers);
    free(tensors->host_state);
    *tensors = (struct tensors){0};
}
