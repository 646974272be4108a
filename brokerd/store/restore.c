#include "brokerd/store/restore.h"

#include "brokerd/leases/sync.h"
#include "brokerd/store/record.h"
#include "common/array.h"
#include "common/text.h"

struct restore {
    struct core *core;
    struct leases *leases;
    struct cards *cards;
    struct events *events;
};

/* The latest record of each lease that has not closed. */
struct records {
    cJSON **items;
    size_t n_items;
};

static void records_done(struct records *records) {
    while (records->n_items > 0)
        cJSON_Delete(records->items[--records->n_items]);
    free((void *)records->items);
}

static void forget_record(struct records *records, uint64_t number) {
    for (size_t i = 0; i < records->n_items; i++)
        if (json_get_u64(records->items[i], "number", 0) == number) {
            cJSON_Delete(records->items[i]);
            ARRAY_REMOVE(records->items, records->n_items, i);
            return;
        }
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

    if (number > 0)
        forget_record(records, number);
    if (!lease)
        return 0;
    return ARRAY_APPEND(records->items, records->n_items,
                        cJSON_DetachItemFromObjectCaseSensitive(line, "lease"));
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

static int compare_ends(const void *a, const void *b) {
    const cJSON *first = *(cJSON *const *)a, *second = *(cJSON *const *)b;
    uint64_t x = json_get_u64(first, "ended_at", 0), y = json_get_u64(second, "ended_at", 0);

    if (x == y) {
        x = json_get_u64(first, "number", 0);
        y = json_get_u64(second, "number", 0);
    }
    return (x > y) - (x < y);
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

    if (child && parent && parent->core.card && parent->core.number < child->core.number) {
        child->core.parent = &parent->core;
        parent->core.has_lent = true;
    }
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

int restore_state(struct leases *leases, struct cards *cards, struct events *events,
                  struct journal_contents *contents) {
    const struct restore *restore = &(struct restore){leases->core, leases, cards, events};
    _cleanup_(records_done) struct records records = {0};

    int r = replay(restore, &records, &contents->lines);
    if (records.n_items > 0)
        qsort((void *)records.items, records.n_items, sizeof(*records.items), compare_ends);
    for (size_t i = 0; i < records.n_items && r >= 0; i++)
        r = revive(restore, records.items[i], &contents->damage);
    if (r < 0)
        return r;

    if (contents->earlier_boot)
        LIST_FOREACH(struct core_card, card, &restore->core->cards, link)
            card_forget(card);
    for (size_t i = 0; i < records.n_items; i++)
        link_parent(restore, records.items[i]);
    LIST_FOREACH(struct broker_lease, broker_lease, &restore->leases->all, link)
        if (contents->earlier_boot)
            close_interrupted(restore, &broker_lease->core);
        else
            broker_lease_resume_after_restart(broker_lease);

    if (isempty(contents->damage.message))
        return 0;

    log_warning("the saved state, %s/%s, is damaged: %s. It is kept as %s.damaged",
                restore->leases->config->state_dir, JOURNAL_NAME, contents->damage.message,
                JOURNAL_NAME);
    LIST_FOREACH(struct core_card, card, &restore->core->cards, link)
        if (r >= 0 && card->info.scheduled && !contents->earlier_boot)
            r = add_placeholder(restore, card);
    return r;
}
