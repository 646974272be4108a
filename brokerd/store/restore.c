#include "brokerd/store/restore.h"

#include "brokerd/leases/sync.h"
#include "brokerd/members/survivors.h"
#include "brokerd/store/numbers.h"
#include "brokerd/store/record.h"
#include "common/array.h"
#include "common/text.h"

struct restore {
    struct core *core;
    struct leases *leases;
    struct cards *cards;
    struct events *events;
    struct history *history;
};

/* What a line of the journal says of one lease. */
struct record {
    uint64_t number, ended_usec;
    size_t line;
    cJSON *json; /* NULL if the lease has closed */
};

struct records {
    struct record *items;
    size_t n_items;
};

static void records_done(struct records *records) {
    while (records->n_items > 0)
        cJSON_Delete(records->items[--records->n_items].json);
    free(records->items);
}

static int compare_lines(const void *a, const void *b) {
    const struct record *x = a, *y = b;

    if (x->number != y->number)
        return x->number < y->number ? -1 : 1;
    return x->line < y->line ? -1 : 1;
}

static int compare_ends(const void *a, const void *b) {
    const struct record *x = a, *y = b;

    return x->ended_usec == y->ended_usec  ? compare_lines(a, b)
           : x->ended_usec < y->ended_usec ? -1
                                           : 1;
}

/* Keeps the latest record of each lease that has not closed, in the order of their ends. */
static void keep_latest(struct records *records) {
    size_t n_kept = 0;

    if (records->n_items == 0)
        return;

    qsort(records->items, records->n_items, sizeof(*records->items), compare_lines);
    for (size_t i = 0; i < records->n_items; i++) {
        struct record record = records->items[i];

        if (i + 1 < records->n_items && records->items[i + 1].number == record.number)
            cJSON_Delete(record.json);
        else if (record.json)
            records->items[n_kept++] = record;
    }
    records->n_items = n_kept;
    qsort(records->items, records->n_items, sizeof(*records->items), compare_ends);
}

static int replay_card(const struct restore *restore, const cJSON *record) {
    char address[PCI_ADDRESS_SIZE];

    if (pci_address_normalize(json_get_string(record, "addr", ""), address) < 0)
        return 0;

    struct core_card *card = cards_recall(restore->cards, address);
    if (!card)
        return -ENOMEM;
    record_to_card(record, card);
    return 0;
}

static int replay_line(const struct restore *restore, struct records *records, cJSON *line) {
    const cJSON *lease = json_get(line, "lease");
    uint64_t number = lease ? json_get_u64(lease, "number", 0) : json_get_u64(line, "closed", 0);

    restore->core->last_number =
        MAX(restore->core->last_number, json_get_u64(line, "last_lease", number));
    if (json_get(line, "event"))
        events_restore(restore->events, json_get(line, "event"));
    if (json_get(line, "card"))
        return replay_card(restore, json_get(line, "card"));

    if (json_get(line, "history_written"))
        history_clear(restore->history);
    if (json_get(line, "history"))
        history_recover(restore->history, cJSON_DetachItemFromObjectCaseSensitive(line, "history"));

    struct record record = {number, json_get_u64(lease, "ended_at", 0), records->n_items};
    if (number == 0)
        return 0;
    if (ARRAY_GROW(records->items, records->n_items) < 0)
        return -ENOMEM;
    record.json = cJSON_DetachItemFromObjectCaseSensitive(line, "lease");
    records->items[records->n_items++] = record;
    return 0;
}

static int replay(const struct restore *restore, struct records *records,
                  const struct buffer *lines) {
    for (size_t at = 0, size; at < lines->size; at += size + 1) {
        const char *start = lines->data + at, *end = memchr(start, '\n', lines->size - at);
        _cleanup_json_ cJSON *line = NULL;

        size = end ? (size_t)(end - start) : lines->size - at;
        if (json_parse_object(start, size, &line) >= 0 && replay_line(restore, records, line) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int revive(const struct restore *restore, const cJSON *record, struct error *damage) {
    struct broker_lease *lease;

    int r = record_to_lease(record, restore->leases, restore->cards, &lease);
    if (r == -EBADMSG)
        error_format(damage, 0, "a lease in it makes no sense");
    if (r < 0)
        return r == -EBADMSG ? 0 : r;

    core_restore(restore->core, &lease->core, json_get_bool(record, "resuming"));
    return broker_lease_index(lease);
}

static void link_parent(const struct restore *restore, const cJSON *record) {
    struct broker_lease *child = leases_find(restore->leases, json_get_string(record, "id", ""));
    struct broker_lease *parent =
        leases_find(restore->leases, json_get_string(record, "parent", ""));

    const struct lease *above = parent ? &parent->core : NULL;

    /* A damaged record must not make a circle. */
    while (child && above && above != &child->core)
        above = above->parent;
    if (child && parent && parent->core.card && !above)
        lease_set_parent(&child->core, &parent->core);
}

/* Its times are on a clock that has since started again, and its PIDs are other processes'. */
static void close_interrupted(const struct restore *restore, struct lease *lease) {
    lease->granted_usec = lease->ended_usec = restore->core->now_usec;
    core_interrupt(restore->core, lease, "the host was restarted");
}

/* Nobody can say what a card holds, so each is blocked until somebody does. */
static int add_placeholder(const struct restore *restore, struct core_card *card) {
    _cleanup_(broker_lease_freep) struct broker_lease *broker_lease =
        broker_lease_new(restore->leases, geteuid(), geteuid() == 0 ? "root" : NULL);
    if (!broker_lease || !(broker_lease->core.request.name = strdup("damaged-state")))
        return -ENOMEM;

    struct lease *lease = &TAKE_PTR(broker_lease)->core;
    lease_identify(lease, restore->core->last_number + 1);
    lease->card = card;
    lease->state = LEASE_STUCK;
    lease->placeholder = true;
    lease->granted_usec = lease->ended_usec = restore->core->now_usec;
    core_restore(restore->core, lease, false);
    (void)broker_lease_index(broker_lease_of(lease));

    log_warning(
        "%s is blocked; once nothing runs on it, `berthctl reclaim %s --accept` clears that",
        card->info.id, lease->id);
    CORE_REPORT(restore->core, "lease.stuck", lease, .detail = "the saved state was damaged");
    return 0;
}

/* Returns whether leases may have been lost. */
static bool report_loss(const struct restore *restore, const struct journal_contents *contents) {
    const struct config *config = restore->leases->config;

    if (!isempty(contents->damage.message)) {
        log_warning("the saved state, %s/%s, is damaged: %s. It is kept as %s.damaged",
                    config->state_dir, JOURNAL_NAME, contents->damage.message, JOURNAL_NAME);
        return true;
    }

    pid_t pid = contents->missing ? survivors_find(restore->leases->socket_path) : 0;
    if (pid)
        log_warning("the saved state, %s/%s, is gone, but pid %d still runs under a lease",
                    config->state_dir, JOURNAL_NAME, pid);
    return pid != 0;
}

/* Clients may still remember the ids of lost leases. With no record of those, the time serves,
 * since no broker hands out a lease a second for decades. */
static void skip_used_numbers(const struct restore *restore, bool lost) {
    uint64_t number = numbers_read_reserved(restore->leases->socket_path);

    if (number == 0 && lost)
        number = now_usec(CLOCK_REALTIME) / USEC_PER_SEC;
    restore->core->last_number = MAX(restore->core->last_number, number);
}

int restore_state(struct leases *leases, struct cards *cards, struct events *events,
                  struct history *history, struct journal_contents *contents) {
    const struct restore *restore = &(struct restore){leases->core, leases, cards, events, history};
    _cleanup_(records_done) struct records records = {0};

    int r = replay(restore, &records, &contents->lines);
    keep_latest(&records);
    for (size_t i = 0; i < records.n_items && r >= 0; i++)
        r = revive(restore, records.items[i].json, &contents->damage);
    if (r < 0)
        return r;

    if (contents->earlier_boot)
        LIST_FOREACH(struct core_card, card, &restore->core->cards, link)
            card_forget(card);
    for (size_t i = 0; i < records.n_items; i++)
        link_parent(restore, records.items[i].json);
    LIST_FOREACH(struct broker_lease, broker_lease, &restore->leases->all, link)
        if (contents->earlier_boot)
            close_interrupted(restore, &broker_lease->core);
        else
            broker_lease_resume_after_restart(broker_lease);

    for (size_t i = 0; i < contents->n_closed; i++) {
        struct broker_lease *lease = leases_find_number(leases, contents->closed[i]);
        if (lease && lease->core.state != LEASE_CLOSED)
            core_close_again(restore->core, &lease->core);
    }

    bool lost = report_loss(restore, contents);
    leases->state_lost = lost;
    if (lost || contents->missing)
        skip_used_numbers(restore, lost);
    LIST_FOREACH(struct core_card, card, &restore->core->cards, link)
        if (r >= 0 && lost && card->info.scheduled && !contents->earlier_boot)
            r = add_placeholder(restore, card);
    return r;
}
