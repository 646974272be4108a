/* Feeds a file to all that reads a model before it runs: the loader, the tokenizer and the checks
 * of its shapes. */
#include <assert.h>
#include <sys/mman.h>

#include "common/fileio.h"
#include "common/text.h"
#include "common/units.h"
#include "inference/model/model.h"
#include "inference/tokenizer/tokenizer.h"

#define NAME "fuzz.gguf"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_tensors(const struct gguf *gguf, size_t file_bytes) {
    size_t count;
    const struct gguf_tensor *tensors = gguf_tensors(gguf, &count);

    for (size_t i = 0; i < count; i++) {
        assert(tensors[i].offset_bytes <= file_bytes);
        assert(tensors[i].size_bytes <= file_bytes - tensors[i].offset_bytes);
        assert((uintptr_t)tensors[i].data % 8 == 0);
        assert(gguf_find_tensor(gguf, tensors[i].name) == &tensors[i]);
    }
}

static void check_tokenizer(const struct gguf *gguf, const char *text, size_t size) {
    _cleanup_(tokenizer_freep) struct tokenizer *tokenizer = NULL;
    _cleanup_tokens_ struct tokens tokens = {0};
    _cleanup_buffer_ struct buffer pieces = {0};

    if (tokenizer_new(gguf, &tokenizer, NULL) < 0)
        return;

    int r = tokenizer_encode(tokenizer, text, size, &tokens);
    assert(r == 0);
    for (size_t i = 0; i < tokens.count; i++) {
        struct gguf_string piece = tokenizer_piece(tokenizer, tokens.ids[i]);

        assert(tokens.ids[i] >= 0 && tokens.ids[i] < tokenizer_info(tokenizer)->n_tokens);
        buffer_append(&pieces, piece.data, piece.size);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    _cleanup_close_ int fd = memfd_create(NAME, MFD_CLOEXEC);
    _cleanup_(gguf_freep) struct gguf *gguf = NULL;
    _cleanup_(model_freep) struct model *model = NULL;
    struct error error;

    /* Half the inputs are followed by a hole, so that a bare header can have tensors. */
    size_t file_bytes = size + (size % 2 == 0 ? MIB : 0);
    if (write_all(fd, data, size) < 0 || ftruncate(fd, (off_t)file_bytes) < 0)
        abort();

    if (gguf_open_fds(&fd, 1, NAME, &gguf, &error) < 0) {
        assert(startswith(error.message, NAME ": "));
        return 0;
    }

    size_t text_size = MIN(size, 256);
    check_tensors(gguf, file_bytes);
    check_tokenizer(gguf, (const char *)data + size - text_size, text_size);
    (void)model_new(gguf, &model, &error);
    return 0;
}
