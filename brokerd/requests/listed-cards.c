#include "brokerd/requests/listed-cards.h"

#include "common/text.h"

/* The address is what is kept: an index can come to mean another card while the request waits. */
static int add_card(const struct call *call, const struct request *request, const char *selector,
                    struct listed_cards *cards, struct error *error) {
    const cJSON *needs =
        cJSON_GetArrayItem(json_get(call->message, "needs_each"), (int)cards->n_items);
    const struct card *card;

    if (card_list_select(&call->requests->cards->list, selector, &card, error) < 0)
        return -ENODEV;
    if (request->vendor >= 0 && request->vendor != (int)card->vendor)
        return error_set(error, ENODEV, "%s is not a card of the %s backend", card->id,
                         vendor_to_string(request->vendor));
    for (size_t i = 0; i < cards->n_items; i++)
        if (streq(cards->items[i].address, card->address))
            return error_set(error, EINVAL, "%s is listed twice", card->id);
    if (cards->n_items == COMPANIONS_MAX)
        return error_set(error, E2BIG, "a request may list at most %d cards", COMPANIONS_MAX);
    if (needs && !(cJSON_IsNumber(needs) && needs->valuedouble >= 0 && needs->valuedouble < 0x1p62))
        return error_set(error, EINVAL, "\"needs_each\" must be an array of sizes");

    struct listed_card *item = &cards->items[cards->n_items];
    TEXT_COPY(item->address, card->address);
    item->listed_at = (unsigned)cards->n_items++;
    item->needs_bytes = needs ? (uint64_t)needs->valuedouble : request->needs_bytes;
    return 0;
}

static int compare_addresses(const void *a, const void *b) {
    return strcmp(((const struct listed_card *)a)->address,
                  ((const struct listed_card *)b)->address);
}

static void aim_request(struct request *request, const struct listed_cards *cards, size_t i) {
    TEXT_COPY(request->address, cards->items[i].address);
    request->needs_bytes = cards->items[i].needs_bytes;
    request->listed_at = cards->items[i].listed_at;
    request->follows = i > 0;
    request->is_followed = i + 1 < cards->n_items;
}

int listed_cards_read(const struct call *call, struct request *request, struct listed_cards *ret,
                      struct error *error) {
    const cJSON *field = json_get(call->message, "card");

    if (field && !cJSON_IsNumber(field) && !cJSON_IsString(field))
        return error_set(error, EINVAL, "\"card\" must be a string");

    _cleanup_free_ char *text = field && cJSON_IsNumber(field)
                                    ? text_format("%d", field->valueint)
                                    : strdup(cJSON_GetStringValue(field) ?: "");
    if (!text)
        return error_oom(error);

    ret->n_items = 0;
    for (char *rest = *text ? text : NULL; rest;) {
        int r = add_card(call, request, text_strip(strsep(&rest, ",")), ret, error);
        if (r < 0)
            return r;
    }

    qsort(ret->items, ret->n_items, sizeof(*ret->items), compare_addresses);
    if (ret->n_items > 0)
        aim_request(request, ret, 0);
    return 0;
}

int listed_cards_check(const struct listed_cards *cards, const struct broker_lease *lease,
                       struct error *error) {
    const struct request *request = &lease->core.request;
    const char *conflict = lease->worker                ? "with a model"
                           : request->share             ? "with --share"
                           : request->vfio              ? "for a VFIO hold"
                           : !lease->asked_from_outside ? "from inside another lease"
                                                        : NULL;

    if (cards->n_items > 1 && conflict)
        return error_set(error, EOPNOTSUPP, "a list of cards cannot be asked for %s", conflict);
    return 0;
}

/* If one cannot be made, the core ends those before it, since they lack a companion. */
void listed_cards_submit(const struct listed_cards *cards, const struct broker_lease *lease) {
    const struct request *first = &lease->core.request;
    struct core *core = lease->leases->core;

    for (size_t i = 1; i < cards->n_items; i++) {
        _cleanup_(broker_lease_freep) struct broker_lease *companion =
            broker_lease_new(lease->leases, first->uid, lease->user->name);
        struct request *request = companion ? &companion->core.request : NULL;

        if (!request || !(request->name = strdup(first->name)) ||
            (first->group && !(request->group = strdup(first->group)))) {
            log_oom();
            return;
        }
        request->priority = first->priority;
        request->pinned = first->pinned;
        request->passive = first->passive;
        request->min_turn_usec = first->min_turn_usec;
        request->wait_usec = first->wait_usec;
        aim_request(request, cards, i);
        core_submit(core, &companion->core);

        for (const struct member *m = lease->core.members;
             m < lease->core.members + lease->core.n_members; m++)
            (void)core_add_member(core, &companion->core, m->id, m->name);
        (void)broker_lease_index(TAKE_PTR(companion));
    }
}
