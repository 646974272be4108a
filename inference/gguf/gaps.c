#include "inference/gguf/gaps.h"

#include <string.h>

#include "common/units.h"

#define SAMPLE_BYTES (4 * KIB)
#define SAMPLES_MAX 1024 /* besides those at each matrix's two ends */
#define ROWS_MIN 16      /* a tensor with fewer is a few vectors, which may well be zero */
#define STRAY_ZEROS_MAX 16

/* Counts the zeros from `offset` on, or those before it, within one sample. The file is read and
 * not mapped, so that the samples do not become the process's memory. */
static ssize_t count_zeros(const struct gguf_tensor *tensor, uint64_t offset, bool backwards) {
    size_t size = MIN(SAMPLE_BYTES, backwards ? offset : tensor->size_bytes - offset), n = 0;
    uint8_t bytes[SAMPLE_BYTES];

    ssize_t n_read = pread(tensor->fd, bytes, size,
                           (off_t)(tensor->offset_bytes + offset - (backwards ? size : 0)));
    if (n_read != (ssize_t)size)
        return n_read < 0 ? negative_errno() : -EIO;
    while (n < size && bytes[backwards ? size - 1 - n : n] == 0)
        n++;
    return (ssize_t)n;
}

/* Published models have rows of zeros: unused tokens, padding, a dead expert. A gap differs from
 * them in that it starts and ends anywhere, or takes much of the matrix.
 *
 * Returns 1 for a gap at `offset`. Otherwise returns 0, and where the zeros there end. */
static int is_gap(const struct gguf_tensor *tensor, uint64_t offset, uint64_t *ret_end) {
    uint64_t start = offset, end = offset, size_max = tensor->size_bytes / 4;
    ssize_t n = count_zeros(tensor, offset, false);

    *ret_end = offset;
    if (n != SAMPLE_BYTES)
        return (int)MIN(n, 0);

    while (end - start <= size_max && (n = count_zeros(tensor, end, false)) > 0)
        end += (uint64_t)n;
    *ret_end = end;
    while (n >= 0 && end - start <= size_max && (n = count_zeros(tensor, start, true)) > 0)
        start -= (uint64_t)n;
    if (n < 0)
        return (int)n;

    uint64_t row_bytes = tensor_row_bytes(tensor->type, tensor->shape[0]) ?: 1;
    return end - start > size_max || (start + STRAY_ZEROS_MAX) % row_bytes > STRAY_ZEROS_MAX ||
           end % row_bytes > STRAY_ZEROS_MAX;
}

/* Some merged models switch a layer off by zeroing the matrix that writes its result. A gap that
 * covers such a matrix goes on into its neighbours, and is found there. */
static bool is_switched_off(const struct gguf_tensor *tensor) {
    return (strstr(tensor->name, "attn_output.") || strstr(tensor->name, "ffn_down.")) &&
           count_zeros(tensor, 0, false) == SAMPLE_BYTES &&
           count_zeros(tensor, tensor->size_bytes, true) == SAMPLE_BYTES;
}

/* Returns the offset in the tensor of the file's next hole, which may lie past the tensor's end. */
static uint64_t next_hole(const struct gguf_tensor *tensor, uint64_t offset) {
    off_t hole = lseek(tensor->fd, (off_t)(tensor->offset_bytes + offset), SEEK_HOLE);

    return hole < 0 ? UINT64_MAX : (uint64_t)hole - tensor->offset_bytes;
}

static int has_gap(const struct gguf_tensor *tensor, uint64_t stride_bytes) {
    if (tensor->size_bytes < SAMPLE_BYTES || tensor->shape[1] < ROWS_MIN || is_switched_off(tensor))
        return 0;

    uint64_t last = tensor->size_bytes - SAMPLE_BYTES, hole = 0;
    for (uint64_t offset = 0, end;; offset = MIN(MIN(end + stride_bytes, hole), last)) {
        int r = is_gap(tensor, offset, &end);
        if (r != 0 || offset == last)
            return r;
        if (hole <= end)
            hole = next_hole(tensor, MIN(end + SAMPLE_BYTES, last));
    }
}

int gguf_check_gaps(const struct gguf *gguf, struct error *error) {
    uint64_t total_bytes = 0;
    size_t count;
    const struct gguf_tensor *tensors = gguf_tensors(gguf, &count);

    for (size_t i = 0; i < count; i++)
        total_bytes += tensors[i].size_bytes;
    for (size_t i = 0; i < count; i++) {
        int r = has_gap(&tensors[i], MAX(total_bytes / SAMPLES_MAX, SAMPLE_BYTES));

        if (r < 0)
            return gguf_error(gguf, error, r, "cannot read tensor %s: %m", tensors[i].name);
        if (r > 0)
            return gguf_error(gguf, error, EBADMSG,
                              "tensor %s has zeros in place of its weights; the download is "
                              "unfinished, or the file is damaged",
                              tensors[i].name);
    }
    return 0;
}
