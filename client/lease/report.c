#include "client/lease/report.h"

#include "common/protocol.h"
#include "common/text.h"

static void append_peaks(struct buffer *out, const cJSON *ending) {
    uint64_t host_bytes = json_get_u64(ending, "host_peak", 0);

    buffer_printf(out, "peak VRAM %s", FORMAT_BYTES(json_get_u64(ending, "peak", BYTES_UNKNOWN)));
    if (json_get_bool(ending, "apu"))
        buffer_printf(out, ", GTT %s",
                      FORMAT_BYTES(json_get_u64(ending, "gtt_peak", BYTES_UNKNOWN)));
    if (host_bytes > 0)
        buffer_printf(out, ", host %s", FORMAT_BYTES(host_bytes));
}

/* "4 MiB of VRAM and 2 MiB of GTT", or nothing. */
static void append_residuals(struct buffer *out, const cJSON *ending) {
    uint64_t vram_bytes = json_get_u64(ending, "residual", 0);
    uint64_t gtt_bytes = json_get_u64(ending, "gtt_residual", 0);

    if (vram_bytes > 0)
        buffer_printf(out, "%s of VRAM%s", FORMAT_BYTES(vram_bytes), gtt_bytes > 0 ? " and " : "");
    if (gtt_bytes > 0)
        buffer_printf(out, "%s of GTT", FORMAT_BYTES(gtt_bytes));
}

static void append_outcome(struct buffer *out, const cJSON *ending) {
    _cleanup_buffer_ struct buffer residuals = {0};
    uint64_t doubt_bytes = json_get_u64(ending, "doubt", 0);
    const char *outcome = json_get_string(ending, "outcome", "freed");

    append_residuals(&residuals, ending);
    if (message_op(ending) == MESSAGE_STUCK) {
        buffer_printf(out, "the lease is stuck: %s", json_get_string(ending, "reason", "unknown"));
    } else if (streq(outcome, "written_off")) {
        buffer_printf(out, "%s did not come back, and was written off", residuals.data ?: "memory");
    } else if (!streq(outcome, "freed")) {
        buffer_printf(out, "the lease was %s", outcome);
    } else {
        buffer_printf(out, "%s came back in %s",
                      json_get_bool(ending, "apu") ? "both pools" : "the memory",
                      FORMAT_DURATION(json_get_seconds(ending, "release_seconds", 0)));
        if (residuals.size > 0 && doubt_bytes > 0)
            buffer_printf(out, ", but for %s (the desktop's changes leave %s in doubt)",
                          residuals.data, FORMAT_BYTES(doubt_bytes));
        else if (residuals.size > 0)
            buffer_printf(out, ", but for %s (within the tolerance)", residuals.data);
    }
}

void report_ending(struct buffer *out, const cJSON *ending) {
    buffer_printf(out, "%s held %s for %s; ", json_get_string(ending, "lease", "the lease"),
                  json_get_string(ending, "card", "the card"),
                  FORMAT_DURATION(json_get_seconds(ending, "held_seconds", 0)));
    append_peaks(out, ending);
    buffer_puts(out, "; ");
    append_outcome(out, ending);
    if (json_get(ending, "killed"))
        buffer_printf(out, "; %s", json_get_string(ending, "killed", ""));
}
