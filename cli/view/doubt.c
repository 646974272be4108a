#include "cli/view/doubt.h"

#include <inttypes.h>

#include "common/text.h"

void view_doubt_advice(struct buffer *out, const cJSON *card, uint64_t doubt_max_bytes) {
    const char *cause = json_get_string(card, "doubt_cause", NULL);
    const char *id = json_get_string(card, "card", "the card");
    uint64_t carried = MAX(json_get_u64(card, "carried", 0), json_get_u64(card, "gtt_carried", 0));

    if (!cause || doubt_max_bytes == 0)
        return;

    if (streq(cause, "unreadable_compositor"))
        buffer_printf(
            out,
            "%s drives a screen whose compositor (probably pid %" PRIu64
            ") cannot be read, so a loss of up to %s is in doubt and does not stop the "
            "next job. The system broker can read it (berthctl service install, as root).",
            id, json_get_u64(card, "compositor_pid", 0), FORMAT_BYTES(doubt_max_bytes));
    else
        buffer_printf(out,
                      "Programs on %s %s. When those change during a lease, a loss as large as the "
                      "change, up to %s, is in doubt and does not stop the next job.",
                      id,
                      streq(cause, "old_kernel")
                          ? "may share buffers, and before Linux 6.9 the kernel does not say which"
                          : "share buffers",
                      FORMAT_BYTES(doubt_max_bytes));
    if (carried > 0)
        buffer_printf(out, " Such losses add up to %s so far.", FORMAT_BYTES(carried));
    buffer_puts(out, " For the exact rule, set doubt-max-mib = 0; a lease may then stick when a "
                     "window changes.");
}
