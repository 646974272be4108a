#include "probe/card-list.h"

#include "common/array.h"
#include "common/text.h"

void card_list_done(struct card_list *list) {
    free(list->cards);
    *list = (struct card_list){0};
}

int card_list_copy(const struct card_list *list, struct card_list *ret) {
    struct card *cards = NULL;

    for (size_t n = 0; n < list->n_cards;)
        if (ARRAY_APPEND(cards, n, list->cards[n]) < 0) {
            free(cards);
            return -ENOMEM;
        }
    *ret = *list;
    ret->cards = cards;
    return 0;
}

const struct card *card_list_find(const struct card_list *list, const char *address) {
    for (size_t i = 0; list && i < list->n_cards; i++)
        if (streq(list->cards[i].address, address))
            return &list->cards[i];
    return NULL;
}

int card_list_select(const struct card_list *list, const char *selector, const struct card **ret,
                     struct error *error) {
    _cleanup_buffer_ struct buffer known = {0};
    struct card_selector parsed;
    size_t n_matches = 0;

    int r = card_selector_parse(selector, &parsed, error);
    if (r < 0)
        return r;

    for (size_t i = 0; i < list->n_cards; i++) {
        const struct card *card = &list->cards[i];

        buffer_printf(&known, "%s%s (%s)", i > 0 ? ", " : "", card->id, card->address);
        if (card_selector_matches(&parsed, card) && n_matches++ == 0)
            *ret = card;
    }
    if (n_matches == 0)
        return error_set(error, ENODEV, "there is no GPU '%s': this host has %s", selector,
                         known.data ?: "none");
    if (n_matches > 1)
        return error_set(error, ENOTUNIQ, "'%s' needs its PCI domain: this host has %s", selector,
                         buffer_string(&known));
    return 0;
}
