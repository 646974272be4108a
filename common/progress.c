#include "common/progress.h"

#include "common/fileio.h"
#include "common/terminal.h"
#include "common/units.h"

#define CLEAR_LINE "\r\033[K"
#define FIGURES_COLUMNS 20 /* " 100% of 1023.9 MiB", and a spare so that the line never wraps */

static bool may_draw(const struct terminal *terminal) {
    return terminal->interactive && tcgetpgrp(STDERR_FILENO) == getpgrp();
}

void progress_show(const char *label, uint64_t done_bytes, uint64_t total_bytes) {
    struct terminal terminal = terminal_detect(STDERR_FILENO);
    _cleanup_buffer_ struct buffer line = {0};

    if (total_bytes == 0 || !may_draw(&terminal))
        return;

    double fraction = (double)MIN(done_bytes, total_bytes) / (double)total_bytes;
    unsigned room = MIN(terminal.columns, 100) - FIGURES_COLUMNS - 1;

    buffer_puts(&line, CLEAR_LINE);
    room -= terminal_text(&terminal, &line, STYLE_PLAIN, label, room / 2);
    buffer_putc(&line, ' ');
    terminal_bar(&terminal, &line, STYLE_GOOD, fraction, -1, room);
    buffer_printf(&line, " %3d%% of %s", (int)(fraction * 100), FORMAT_BYTES(total_bytes));
    (void)write_all(STDERR_FILENO, line.data, line.size);
}

void progress_clear(void) {
    struct terminal terminal = terminal_detect(STDERR_FILENO);

    if (may_draw(&terminal))
        (void)write_all(STDERR_FILENO, CLEAR_LINE, sizeof(CLEAR_LINE) - 1);
}
