#include "cli/view/status.h"

#include <inttypes.h>

#include "common/text.h"

#define LABEL_COLUMNS 8    /* "  VRAM  " */
#define FIGURES_COLUMNS 45 /* about the longest text that follows a bar */
#define BAR_COLUMNS_MIN 12
#define BAR_COLUMNS_MAX 50
#define NEARLY_FULL 0.9

static uint64_t get_bytes(const cJSON *object, const char *key) {
    return json_get_u64(object, key, BYTES_UNKNOWN);
}

static double share(uint64_t part, uint64_t whole) {
    bool known = part != BYTES_UNKNOWN && whole != BYTES_UNKNOWN && whole > 0;
    return known ? (double)part / (double)whole : -1;
}

/* Appends an item to a list with commas. */
#define list_printf(list, ...) \
    (buffer_puts((list), (list)->size > 0 ? ", " : ""), buffer_printf((list), __VA_ARGS__))

static void view_line(const struct terminal *terminal, struct buffer *out, enum style style,
                      const char *text, unsigned indent) {
    if (isempty(text))
        return;
    buffer_printf(out, "%*s", (int)indent, "");
    (void)terminal_text(terminal, out, style, text, terminal->columns - indent);
    buffer_putc(out, '\n');
}

struct gauge {
    const char *label, *figures;
    enum style style;
    double fraction, mark;
};

static void view_gauge(const struct terminal *terminal, struct buffer *out, struct gauge gauge) {
    unsigned room = (unsigned)saturating_sub(terminal->columns, LABEL_COLUMNS + FIGURES_COLUMNS);
    unsigned width = MIN(MAX(room, BAR_COLUMNS_MIN), BAR_COLUMNS_MAX);

    buffer_printf(out, "  %-*s", LABEL_COLUMNS - 2, gauge.label);
    terminal_bar(terminal, out, gauge.style, gauge.fraction, gauge.mark, width);
    buffer_putc(out, ' ');
    (void)terminal_text(terminal, out, STYLE_PLAIN, gauge.figures,
                        terminal->columns - LABEL_COLUMNS - width - 1);
    buffer_putc(out, '\n');
}

struct pool_keys {
    const char *label, *name, *used, *total, *drift;
};

static const struct pool_keys pools[] = {
    {"VRAM", "vram", "used", "total", "drift"},
    {"GTT", "gtt", "gtt_used", "gtt_total", "gtt_drift"},
};

static void view_pool(const struct terminal *terminal, struct buffer *out, const cJSON *card,
                      const struct pool_keys *pool) {
    _cleanup_buffer_ struct buffer figures = {0};
    uint64_t used = get_bytes(card, pool->used), total = get_bytes(card, pool->total);
    uint64_t drift = json_get_u64(card, pool->drift, 0);
    double fraction = share(used, total);

    list_printf(&figures, "%s of %s", FORMAT_BYTES(used), FORMAT_BYTES(total));
    if (drift > 0)
        list_printf(&figures, "drift %s", FORMAT_BYTES(drift));
    if (json_get_bool(card, "apu") && streq(json_get_string(card, "hip_pool", ""), pool->name))
        list_printf(&figures, "HIP's pool");
    view_gauge(terminal, out,
               (struct gauge){pool->label, buffer_string(&figures),
                              fraction < NEARLY_FULL ? STYLE_GOOD : STYLE_WARNING, fraction, -1});
}

static void view_sensors(const struct terminal *terminal, struct buffer *out, const cJSON *card) {
    static const char *const sensors[][2] = {
        {"util_pct", "% load"}, {"temp_c", " C"}, {"power_w", " W"}, {"clock_sm_mhz", " MHz"}};
    _cleanup_buffer_ struct buffer line = {0};

    for (size_t i = 0; i < ELEMENTSOF(sensors); i++) {
        double value = json_get_double(card, sensors[i][0], -1);
        if (value >= 0)
            list_printf(&line, "%.0f%s", value, sensors[i][1]);
    }
    if (json_get_bool(card, "suspended"))
        list_printf(&line, "asleep");
    view_line(terminal, out, STYLE_PLAIN, line.data, LABEL_COLUMNS);
}

/* What a lease or a stowaway holds. */
static void list_usage(struct buffer *list, const cJSON *holder) {
    static const char *const figures[][2] = {
        {"used", "VRAM"}, {"gtt_used", "GTT"}, {"host_used", "host"}};

    for (size_t i = 0; i < ELEMENTSOF(figures); i++) {
        uint64_t bytes = json_get_u64(holder, figures[i][0], 0);
        if (bytes > 0)
            list_printf(list, "%s %s", figures[i][1], FORMAT_BYTES(bytes));
    }
}

static void list_terms(struct buffer *list, const cJSON *lease) {
    static const char *const flags[] = {"pinned", "idle", "overdue"};

    if (json_get(lease, "user"))
        list_printf(list, "%s", json_get_string(lease, "user", ""));
    list_printf(list, "%s", json_get_string(lease, "priority", "interactive"));
    for (size_t i = 0; i < ELEMENTSOF(flags); i++)
        if (json_get_bool(lease, flags[i]))
            list_printf(list, "%s", flags[i]);
    if (json_get(lease, "contested"))
        list_printf(list, "contested");
    if (json_get_bool(lease, "share"))
        list_printf(list, "shared");
    else if (json_get_u64(lease, "needs", 0) > 0)
        list_printf(list, "needs %s", FORMAT_BYTES(get_bytes(lease, "needs")));
}

/* "budget (learned): VRAM 3 GiB of 4 GiB, host 1 GiB of 2 GiB". A waiter has used nothing yet. */
static void view_budget(const struct terminal *terminal, struct buffer *out, const cJSON *row,
                        unsigned indent) {
    static const char *const budgets[][3] = {{"VRAM", "vram_needs", "vram_charged"},
                                             {"host", "host_needs", "host_charged"}};
    _cleanup_buffer_ struct buffer figures = {0}, line = {0};
    bool over = json_get_bool(row, "over_budget");

    for (size_t i = 0; i < ELEMENTSOF(budgets); i++) {
        if (json_get_u64(row, budgets[i][1], 0) == 0)
            continue;
        list_printf(&figures, "%s ", budgets[i][0]);
        if (json_get(row, budgets[i][2]))
            buffer_printf(&figures, "%s of ", FORMAT_BYTES(get_bytes(row, budgets[i][2])));
        buffer_puts(&figures, FORMAT_BYTES(get_bytes(row, budgets[i][1])));
    }
    if (figures.size == 0)
        return;

    buffer_printf(&line, "%sbudget (%s): %s", over ? "over " : "",
                  json_get_string(row, "budget", "stated"), figures.data);
    terminal_paragraph(terminal, out, over ? STYLE_WARNING : STYLE_PLAIN, buffer_string(&line),
                       indent);
}

static void list_membership(struct buffer *list, const cJSON *lease) {
    usec_t expires_usec = json_get_seconds(lease, "expires_seconds", USEC_INFINITY);

    if (json_get_u64(lease, "pid", 0) > 0)
        list_printf(list, "PID %" PRIu64, json_get_u64(lease, "pid", 0));
    if (json_get_u64(lease, "owner", 0) > 0)
        list_printf(list, "held for PID %" PRIu64, json_get_u64(lease, "owner", 0));
    if (json_get(lease, "tracking"))
        list_printf(list, "tracked by %s", json_get_string(lease, "tracking", ""));
    if (!isempty(json_get_string(lease, "parent", NULL)))
        list_printf(list, "inside %s", json_get_string(lease, "parent", ""));
    if (expires_usec != USEC_INFINITY)
        list_printf(list, "ends in %s", FORMAT_DURATION(expires_usec));
}

void view_id(struct buffer *out, const char *id, const char *name) {
    buffer_puts(out, id);
    if (!startswith(id, name))
        buffer_printf(out, " \"%s\"", name);
}

/* The same for a heading, which has room for the id alone. */
static void view_name(const struct terminal *terminal, struct buffer *out, const cJSON *row,
                      unsigned indent) {
    const char *name = json_get_string(row, "engine", "");

    if (!startswith(json_get_string(row, "id", ""), name))
        view_line(terminal, out, STYLE_BOLD, name, indent);
}

/* A long id is cut, so that the figures after it still fit. */
static void view_heading(const struct terminal *terminal, struct buffer *out, enum style style,
                         const char *id, const char *facts) {
    unsigned room = terminal->columns - 4;

    buffer_puts(out, "  ");
    room -= terminal_text(terminal, out, style, id, room / 2);
    buffer_puts(out, "  ");
    (void)terminal_text(terminal, out, STYLE_PLAIN, facts, room);
    buffer_putc(out, '\n');
}

void view_lease(const struct terminal *terminal, struct buffer *out, const cJSON *lease) {
    _cleanup_buffer_ struct buffer facts = {0}, details = {0};
    const char *state = json_get_string(lease, "state", "active");
    bool stuck = streq(state, "stuck");

    list_printf(&facts, "%s", state);
    list_printf(&facts, "held %s", FORMAT_DURATION(json_get_seconds(lease, "age_seconds", 0)));
    list_terms(&facts, lease);
    list_usage(&details, lease);
    list_membership(&details, lease);

    view_heading(terminal, out, stuck ? STYLE_BAD : STYLE_BOLD, json_get_string(lease, "id", "?"),
                 buffer_string(&facts));
    view_name(terminal, out, lease, 4);
    view_line(terminal, out, STYLE_PLAIN, json_get_string(lease, "command", NULL), 4);
    terminal_paragraph(terminal, out, STYLE_PLAIN, buffer_string(&details), 4);
    view_budget(terminal, out, lease, 4);
    terminal_paragraph(terminal, out, stuck ? STYLE_BAD : STYLE_WARNING,
                       json_get_string(lease, "reason", ""), 4);
}

void view_request(const struct terminal *terminal, struct buffer *out, const cJSON *request) {
    _cleanup_buffer_ struct buffer name = {0}, facts = {0};
    usec_t start_usec = json_get_seconds(request, "estimate_start_s", 0);

    buffer_printf(&name, "%" PRIu64 ". %s", json_get_u64(request, "position", 0),
                  json_get_string(request, "id", "?"));
    list_printf(&facts, "waited %s", FORMAT_DURATION(json_get_seconds(request, "age_seconds", 0)));
    if (start_usec >= USEC_PER_SEC)
        list_printf(&facts, "starts in about %s", FORMAT_DURATION(start_usec));
    list_terms(&facts, request);

    view_heading(terminal, out, STYLE_BOLD, buffer_string(&name), buffer_string(&facts));
    view_name(terminal, out, request, 5);
    terminal_paragraph(terminal, out, STYLE_PLAIN, json_get_string(request, "reason", ""), 5);
    view_budget(terminal, out, request, 5);
    view_line(terminal, out, STYLE_PLAIN, json_get_string(request, "command", NULL), 5);
}

static void view_card_heading(const struct terminal *terminal, struct buffer *out,
                              const cJSON *card) {
    _cleanup_buffer_ struct buffer facts = {0};
    unsigned room = terminal->columns - 2;

    list_printf(&facts, "%s", json_get_string(card, "name", "unknown"));
    if (!isempty(json_get_string(card, "arch", NULL)))
        list_printf(&facts, "%s", json_get_string(card, "arch", ""));
    if (json_get_bool(card, "apu"))
        list_printf(&facts, "APU");
    list_printf(&facts, "%s", json_get_string(card, "addr", ""));

    room -= terminal_text(terminal, out, STYLE_BOLD, json_get_string(card, "card", "?"), room / 2);
    buffer_puts(out, "  ");
    (void)terminal_text(terminal, out, STYLE_PLAIN, buffer_string(&facts), room);
    buffer_putc(out, '\n');
}

/* Returns whether a lease could be granted on it. */
static bool view_card_troubles(const struct terminal *terminal, struct buffer *out,
                               const cJSON *card) {
    _cleanup_buffer_ struct buffer text = {0};
    const char *state = json_get_string(card, "state", "present");
    const char *failure = json_get_string(card, "probe_error", "");
    int n_unobserved = cJSON_GetArraySize(json_get(card, "unobserved_pids"));

    if (!streq(state, "present"))
        list_printf(&text, "%s", state);
    else if (*failure)
        list_printf(&text, "cannot be read: %s", failure);
    if (!json_get_bool(card, "scheduled"))
        list_printf(&text, "not scheduled: %s", json_get_string(card, "reason", ""));
    bool usable = text.size == 0;
    if (n_unobserved > 0)
        list_printf(&text, "%d process%s cannot be read, and may be using it", n_unobserved,
                    n_unobserved > 1 ? "es" : "");

    terminal_paragraph(terminal, out, *failure ? STYLE_BAD : STYLE_WARNING, buffer_string(&text),
                       2);
    return usable;
}

static bool is_on(const cJSON *row, const cJSON *card) {
    return streq(json_get_string(row, "card", ""), json_get_string(card, "card", ""));
}

static void view_card(const struct terminal *terminal, struct buffer *out, const cJSON *status,
                      const cJSON *card) {
    const cJSON *lease;
    bool held = false;

    view_card_heading(terminal, out, card);
    for (size_t i = 0; i < ELEMENTSOF(pools); i++)
        if (json_get(card, pools[i].total))
            view_pool(terminal, out, card, &pools[i]);
    view_sensors(terminal, out, card);
    bool usable = view_card_troubles(terminal, out, card);

    cJSON_ArrayForEach(lease, json_get(status, "leases"))
        if (is_on(lease, card)) {
            view_lease(terminal, out, lease);
            held = true;
        }
    /* `berthctl probe` asks no broker, so it cannot say that the card has no lease. */
    if (usable && !held && json_get(status, "counters"))
        view_line(terminal, out, STYLE_GOOD, "free", 2);
    buffer_putc(out, '\n');
}

static void view_headroom_terms(const struct terminal *terminal, struct buffer *out,
                                const cJSON *host) {
    const char *plus_pool =
        json_get_bool(host, "ram_ttm_pool_estimated") ? "plus an estimated " : "plus ";
    const struct {
        const char *key, *before, *after;
    } terms[] = {
        {"ram_machine_available", "outside this container ", " free"},
        {"ram_kernel_available", "MemAvailable ", ""},
        {"ram_cma", "less ", " in CMA"},
        {"ram_ttm_pool", plus_pool, " in TTM's pool"},
        {"ram_zfs_cache", "plus ", " of ZFS's cache"},
    };
    _cleanup_buffer_ struct buffer text = {0};

    for (size_t i = 0; i < ELEMENTSOF(terms); i++)
        if (json_get(host, terms[i].key))
            list_printf(&text, "%s%s%s", terms[i].before,
                        FORMAT_BYTES(get_bytes(host, terms[i].key)), terms[i].after);
    terminal_paragraph(terminal, out, STYLE_PLAIN, buffer_string(&text), LABEL_COLUMNS);
}

static void view_host(const struct terminal *terminal, struct buffer *out, const cJSON *host) {
    _cleanup_buffer_ struct buffer figures = {0}, notes = {0};
    uint64_t headroom = get_bytes(host, "ram_available"), total = get_bytes(host, "ram_total");
    uint64_t floor = get_bytes(host, "ram_floor");
    double pressure = json_get_double(host, "pressure", 0);
    uint64_t gated = json_get_u64(host, "ram_machine_available", headroom);
    bool low = floor != BYTES_UNKNOWN && (gated == BYTES_UNKNOWN || gated < floor);

    list_printf(&figures, "%s free of %s", FORMAT_BYTES(headroom), FORMAT_BYTES(total));
    if (floor != BYTES_UNKNOWN)
        list_printf(&figures, "floor %s", FORMAT_BYTES(floor));
    if (low)
        list_printf(&notes, "not above the floor, so no APU lease can start");
    if (pressure >= 1)
        list_printf(&notes, "memory pressure %.0f%%", pressure);

    view_line(terminal, out, STYLE_BOLD, "Host headroom", 0);
    view_gauge(terminal, out,
               (struct gauge){"RAM", buffer_string(&figures), low ? STYLE_BAD : STYLE_GOOD,
                              share(headroom, total), share(floor, total)});
    view_headroom_terms(terminal, out, host);
    terminal_paragraph(terminal, out, low ? STYLE_BAD : STYLE_WARNING, buffer_string(&notes),
                       LABEL_COLUMNS);
}

static void view_stowaway(const struct terminal *terminal, struct buffer *out, const cJSON *row) {
    _cleanup_buffer_ struct buffer facts = {0};

    list_printf(&facts, "PID %" PRIu64 " on %s", json_get_u64(row, "pid", 0),
                json_get_string(row, "card", "?"));
    list_usage(&facts, row);
    view_heading(terminal, out, STYLE_WARNING, json_get_string(row, "name", "?"),
                 buffer_string(&facts));
}

static void view_model(const struct terminal *terminal, struct buffer *out, const cJSON *model) {
    _cleanup_buffer_ struct buffer facts = {0};
    double speed = json_get_double(model, "tokens_per_second", 0);

    buffer_printf(&facts, "%s: %s", json_get_string(model, "name", "?"),
                  json_get_string(model, "state", "?"));
    if (json_get_u64(model, "bytes", 0) > 0)
        list_printf(&facts, "%s", FORMAT_BYTES(get_bytes(model, "bytes")));
    list_printf(&facts, "loads %" PRIu64 ", waits %" PRIu64, json_get_u64(model, "loads", 0),
                json_get_u64(model, "waits", 0));
    if (speed > 0)
        list_printf(&facts, "%.1f tokens/s", speed);
    view_line(terminal, out, STYLE_PLAIN, buffer_string(&facts), 4);
}

/* A gateway can know hundreds of models, so those that nobody has asked for are only counted. */
static void view_gateway(const struct terminal *terminal, struct buffer *out, const cJSON *row) {
    _cleanup_buffer_ struct buffer facts = {0};
    const cJSON *model;
    unsigned n_unused = 0;

    list_printf(&facts, "%s", json_get_string(row, "url", ""));
    list_printf(&facts, "%s", json_get_string(row, "user", "?"));
    view_heading(terminal, out, STYLE_BOLD, json_get_string(row, "name", "?"),
                 buffer_string(&facts));

    cJSON_ArrayForEach(model, json_get(row, "models"))
        if (json_get_u64(model, "loads", 0) > 0 ||
            !streq(json_get_string(model, "state", ""), "unloaded"))
            view_model(terminal, out, model);
        else
            n_unused++;
    if (n_unused > 0)
        buffer_printf(out, "    %u not used yet\n", n_unused);
}

void view_section(const struct terminal *terminal, struct buffer *out, const char *title,
                  const cJSON *rows, row_viewer *view) {
    const cJSON *row;

    if (cJSON_GetArraySize(rows) == 0)
        return;
    if (out->size > 0)
        buffer_putc(out, '\n');
    view_line(terminal, out, STYLE_BOLD, title, 0);
    cJSON_ArrayForEach(row, rows)
        view(terminal, out, row);
}

static void view_note(const struct terminal *terminal, struct buffer *out, enum style style,
                      const char *preface, const char *text) {
    _cleanup_buffer_ struct buffer note = {0};

    if (isempty(text))
        return;
    buffer_printf(&note, "%s%s", preface, text);
    terminal_paragraph(terminal, out, style, buffer_string(&note), 0);
    buffer_putc(out, '\n');
}

/* Leases are listed under their cards. This lists those whose card has gone. */
static void view_cardless_leases(const struct terminal *terminal, struct buffer *out,
                                 const cJSON *status) {
    const cJSON *lease, *card;

    cJSON_ArrayForEach(lease, json_get(status, "leases")) {
        cJSON_ArrayForEach(card, json_get(status, "gpus"))
            if (is_on(lease, card))
                break;
        if (card)
            continue;
        view_line(terminal, out, STYLE_WARNING, "On a card that is gone", 0);
        view_lease(terminal, out, lease);
        buffer_putc(out, '\n');
    }
}

void view_status(const struct terminal *terminal, struct buffer *out, const cJSON *status) {
    const cJSON *card;

    view_note(terminal, out, STYLE_WARNING, "Not this machine's cards: reading the sysroot ",
              json_get_string(status, "sysroot", NULL));
    view_note(terminal, out, STYLE_BAD, "", json_get_string(status, "state_error", NULL));
    view_note(terminal, out, STYLE_WARNING, "", json_get_string(status, "probe_error", NULL));
    if (cJSON_GetArraySize(json_get(status, "gpus")) == 0)
        view_note(terminal, out, STYLE_WARNING, "", "No card was found.");

    cJSON_ArrayForEach(card, json_get(status, "gpus"))
        view_card(terminal, out, status, card);
    view_cardless_leases(terminal, out, status);
    view_host(terminal, out, json_get(status, "host"));
    view_section(terminal, out, "Servers", json_get(status, "engines"), view_gateway);
    view_section(terminal, out, "Queue", json_get(status, "waiting"), view_request);
    view_section(terminal, out, "Stowaways (GPU processes outside every lease)",
                 json_get(status, "squatters"), view_stowaway);
}

static void append_local_time(struct buffer *out, const char *timestamp) {
    struct tm tm = {0};
    char text[FORMAT_MAX];

    if (timestamp_to_local(timestamp, &tm) >= 0 &&
        strftime(text, sizeof(text), "%b %e %T", &tm) > 0)
        buffer_puts(out, text);
    else
        buffer_puts(out, timestamp);
}

void view_event(struct buffer *out, const cJSON *event) {
    const char *detail = json_get_string(event, "detail", "");

    append_local_time(out, json_get_string(event, "at", "?"));
    buffer_printf(out, " %-17s", json_get_string(event, "kind", "?"));
    if (!isempty(json_get_string(event, "card", NULL)))
        buffer_printf(out, " %s", json_get_string(event, "card", ""));
    if (!isempty(json_get_string(event, "lease", NULL))) {
        buffer_putc(out, ' ');
        view_id(out, json_get_string(event, "lease", ""), json_get_string(event, "engine", ""));
    }
    if (json_get_u64(event, "pid", 0) > 0)
        buffer_printf(out, " PID %" PRIu64, json_get_u64(event, "pid", 0));
    if (json_get_u64(event, "bytes", 0) > 0)
        buffer_printf(out, " %s", FORMAT_BYTES(get_bytes(event, "bytes")));
    if (*detail)
        buffer_printf(out, ": %s", detail);
}

int print_status(const cJSON *status, bool json) {
    struct terminal terminal = terminal_detect(STDOUT_FILENO);
    _cleanup_buffer_ struct buffer text = {0};

    if (json)
        return print_json(status);
    view_status(&terminal, &text, status);
    return print_text(&text);
}
