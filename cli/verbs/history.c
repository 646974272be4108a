/* berthctl history: finished leases, or each user's totals over them. */
#include "cli/blocking/history.h"

#include <fnmatch.h>

#include "cli/blocking/broker.h"
#include "cli/verbs/verbs.h"
#include "cli/view/history.h"
#include "common/array.h"
#include "common/terminal.h"
#include "common/text.h"

#define OUTPUT_CHUNK_BYTES (64 * KIB)

struct history_options {
    struct client_options client;
    const char *user, *name;
    usec_t since_usec, until_usec; /* CLOCK_REALTIME */
    unsigned last;
    bool csv, totals;
};

/* A time in UTC as the history writes it, a local date with or without a time, or an age. */
static int option_time(_unused_ const struct option_spec *spec, const char *value, void *member,
                       struct error *error) {
    static const char *const formats[] = {"%F", "%F %R", "%F %T", "%FT%R", "%FT%T"};
    usec_t *usec = member;

    if (parse_timestamp(value, usec) >= 0)
        return 0;
    for (size_t i = 0; i < ELEMENTSOF(formats); i++) {
        struct tm tm = {.tm_isdst = -1};
        const char *rest = strptime(value, formats[i], &tm);

        if (rest && !*rest) {
            time_t seconds = mktime(&tm);
            *usec = (usec_t)MAX(seconds, 0) * USEC_PER_SEC;
            return 0;
        }
    }
    if (parse_duration(value, usec) < 0)
        return error_set(
            error, EINVAL,
            "\"%s\" is not a time such as 2026-12-25, \"2026-12-25 18:00\" or 7d (ago)", value);
    *usec = saturating_sub(now_usec(CLOCK_REALTIME), *usec);
    return 0;
}

#define MEMBER(name) offsetof(struct history_options, name)
static const struct option_spec history_specs[] = {
    {"user", "USER", option_nonempty, MEMBER(user), "only this user's leases, by name or number",
     NULL},
    {"name", "NAME", option_nonempty, MEMBER(name),
     "only leases of this name or id; * matches anything", NULL},
    {"since", "TIME", option_time, MEMBER(since_usec),
     "only those that ended then or later: a date, or an age such as 7d", NULL},
    {"until", "TIME", option_time, MEMBER(until_usec), "only those that ended before then", NULL},
    {"last", "N", option_unsigned, MEMBER(last), "only the newest N of those", NULL},
    {"totals", NULL, option_bool, MEMBER(totals), "print one line for each user instead", NULL},
    {"csv", NULL, option_bool, MEMBER(csv), "print CSV that is safe to open in a spreadsheet",
     NULL},
    {0},
};

struct user_total {
    char user[64];
    uint64_t uid, n_leases, n_failed;
    usec_t waited_usec, held_usec;
};

struct listing {
    const struct history_options *options;
    const struct row_layout *layout;
    uint64_t n_matches, n_to_skip, n_printed;
    struct user_total *totals;
    size_t n_totals;
    struct buffer out;
};

static void listing_done(struct listing *listing) {
    free(listing->totals);
    buffer_done(&listing->out);
}

static bool has_user(const cJSON *record, const char *user) {
    uint64_t uid;

    return streq(json_get_string(record, "user", ""), user) ||
           (parse_u64(user, &uid) >= 0 && uid == json_get_u64(record, "uid", UINT64_MAX));
}

static bool has_name(const cJSON *record, const char *name) {
    const char *own = json_get_string(record, "engine", "");

    return streq(own, name) || fnmatch(name, own, 0) == 0 ||
           streq(json_get_string(record, "lease", ""), name);
}

static bool ended_in_range(const cJSON *record, const struct history_options *options) {
    usec_t usec;

    if (options->since_usec == 0 && options->until_usec == USEC_INFINITY)
        return true;
    return parse_timestamp(json_get_string(record, "ended_at", ""), &usec) >= 0 &&
           usec >= options->since_usec && usec < options->until_usec;
}

static bool matches(const cJSON *record, const struct history_options *options) {
    return (!options->user || has_user(record, options->user)) &&
           (!options->name || has_name(record, options->name)) && ended_in_range(record, options);
}

static int count_record(const cJSON *record, void *userdata) {
    struct listing *listing = userdata;

    listing->n_matches += matches(record, listing->options);
    return 0;
}

static int flush(struct listing *listing) {
    int status = print_text(&listing->out);

    buffer_truncate(&listing->out, 0);
    return status;
}

static int print_row(struct listing *listing, const cJSON *row) {
    struct buffer *out = &listing->out;

    if (listing->options->client.json) {
        _cleanup_free_ char *text = json_format(row);
        buffer_printf(out, "%s%s", listing->n_printed++ > 0 ? "," : "", text ?: "");
        out->failed |= !text;
    } else if (listing->options->csv) {
        view_csv_row(out, listing->layout, row);
    } else {
        listing->layout->row(out, row);
    }
    return out->size < OUTPUT_CHUNK_BYTES ? 0 : flush(listing);
}

static struct user_total *find_total(struct listing *listing, const cJSON *record) {
    struct user_total fresh = {.uid = json_get_u64(record, "uid", UINT64_MAX)};

    for (size_t i = 0; i < listing->n_totals; i++)
        if (listing->totals[i].uid == fresh.uid)
            return &listing->totals[i];
    TEXT_COPY(fresh.user, json_get_string(record, "user", "-"));
    if (ARRAY_APPEND(listing->totals, listing->n_totals, fresh) < 0)
        return NULL;
    return &listing->totals[listing->n_totals - 1];
}

static int add_to_total(struct listing *listing, const cJSON *record) {
    struct user_total *total = find_total(listing, record);
    if (!total) {
        (void)log_oom();
        return EXIT_FAILURE;
    }

    total->n_leases += !streq(json_get_string(record, "outcome", ""), "cancelled");
    total->n_failed += json_get_u64(record, "exit_status", 0) != 0;
    /* A borrower's time is already part of its lender's. */
    if (isempty(json_get_string(record, "parent", NULL))) {
        total->waited_usec =
            saturating_add(total->waited_usec, json_get_seconds(record, "waited_seconds", 0));
        total->held_usec =
            saturating_add(total->held_usec, json_get_seconds(record, "held_seconds", 0));
    }
    return 0;
}

static int list_record(const cJSON *record, void *userdata) {
    struct listing *listing = userdata;

    if (!matches(record, listing->options))
        return 0;
    if (listing->n_to_skip > 0) {
        listing->n_to_skip--;
        return 0;
    }
    return listing->options->totals ? add_to_total(listing, record) : print_row(listing, record);
}

static int longest_held_first(const void *a, const void *b) {
    const struct user_total *first = a, *second = b;

    return (first->held_usec < second->held_usec) - (first->held_usec > second->held_usec);
}

static int print_totals(struct listing *listing) {
    int status = 0;

    if (listing->n_totals > 0)
        qsort(listing->totals, listing->n_totals, sizeof(*listing->totals), longest_held_first);
    for (size_t i = 0; status == 0 && i < listing->n_totals; i++) {
        const struct user_total *total = &listing->totals[i];
        _cleanup_json_ cJSON *row = cJSON_CreateObject();

        json_set_string(row, "user", total->user);
        json_set_u64(row, "uid", total->uid);
        json_set_u64(row, "leases", total->n_leases);
        json_set_u64(row, "failed", total->n_failed);
        json_set_seconds(row, "waited_seconds", total->waited_usec);
        json_set_seconds(row, "held_seconds", total->held_usec);
        status = print_row(listing, row);
    }
    return status;
}

/* The first pass counts for --last, and finds what cannot be read before anything is printed. */
static int print_history(const struct history_options *options) {
    _cleanup_history_files_ struct history_files files = {0};
    _cleanup_(listing_done) struct listing listing = {
        .options = options,
        .layout = options->totals ? &history_total_layout : &history_record_layout,
    };

    int status = history_files_open(&files, options->client.socket)
                     ?: history_files_read(&files, count_record, &listing);
    if (status != 0)
        return status;
    if (files.n_damaged > 0)
        log_warning("skipped %u damaged %s of history", files.n_damaged,
                    files.n_damaged == 1 ? "line" : "lines");
    if (options->last > 0)
        listing.n_to_skip = saturating_sub(listing.n_matches, options->last);

    if (options->client.json)
        buffer_putc(&listing.out, '[');
    else if (options->csv)
        view_csv_heading(&listing.out, listing.layout);
    else
        listing.layout->heading(&listing.out);
    status = history_files_read(&files, list_record, &listing) ?: print_totals(&listing);
    if (options->client.json)
        buffer_puts(&listing.out, "]\n");
    return status ?: flush(&listing);
}

int verb_history(int argc, char **argv) {
    struct history_options options = {.until_usec = USEC_INFINITY};
    const struct command_line command = {
        .name = "berthctl history",
        .description =
            "List finished leases, oldest first: who, how long each waited and held the "
            "card, how long its memory took to return, its peak in each pool, and how it ended.",
        .examples = "berthctl history --last 20\n"
                    "berthctl history --since 7d --totals\n"
                    "berthctl history --name 'train*' --csv > leases.csv",
        .groups = (const struct option_group[]){{NULL, history_specs, &options},
                                                {NULL, client_option_specs, &options.client},
                                                {0}},
    };

    int r = options_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);
    if (options.csv && options.client.json) {
        log_error("choose one of --csv and --json");
        return EXIT_USAGE;
    }
    return print_history(&options);
}
