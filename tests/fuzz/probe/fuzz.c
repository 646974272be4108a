/* Every parser of the probe, on the same text: none may trust what another's format looks like. */
#include <string.h>

#include "tests/unit/probe/properties.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    _cleanup_free_ char *text = strndup((const char *)data, size);

    const char *broken = text ? find_broken_property(text) : NULL;
    if (broken) {
        (void)fprintf(stderr, "%s\n", broken);
        abort();
    }
    return 0;
}
