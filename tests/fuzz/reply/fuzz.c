/* Reads the input as a model's reply. Its first byte chooses the family. */

#include <stdio.h>

#include "common/text.h"
#include "tests/unit/server/reply-properties.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct reply_judge judges[N_FAMILIES];
    _cleanup_free_ char *text = strndup((const char *)data, size);
    size_t n_calls = 0;

    if (isempty(text))
        return 0;

    size_t family = (uint8_t)(text[0] - '0') % N_FAMILIES;
    if (!judges[family].tools)
        reply_judge_init(&judges[family], family, false);

    const char *broken = reply_judge_check(&judges[family], text + 1, &n_calls);
    if (broken) {
        (void)fprintf(stderr, "%s\n", broken);
        abort();
    }
    return 0;
}
