/* GGUF files in memory, for the tests of the loader and the tokenizer. */
#pragma once

#include <string.h>
#include <sys/mman.h>

#include "common/fileio.h"
#include "fixtures/models/random/header.h"
#include "tests/unit/test.h"

#define _cleanup_header_ _cleanup_(header_done)
#define _cleanup_gguf_ _cleanup_(gguf_freep)

/* The header, and then a hole of `data_bytes`. */
static inline int memory_file(const struct header *header, uint64_t data_bytes) {
    _cleanup_buffer_ struct buffer bytes = {0};
    int fd = memfd_create("model", MFD_CLOEXEC);

    assert_int_equal(header_encode(header, &bytes), 0);
    assert_int_equal(write_all(fd, bytes.data, bytes.size), 0);
    assert_int_equal(ftruncate(fd, (off_t)(bytes.size + data_bytes)), 0);
    return fd;
}

/* The files are all opened as "m.gguf". */
static inline void assert_message(const char *message, const char *cause) {
    if (strncmp(message, "m.gguf: ", 8) != 0 || !strstr(message, cause))
        fail_msg("\"%s\" does not name the file and \"%s\"", message, cause);
}
