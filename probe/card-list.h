/* The cards that one discovery found. Plain data. */
#pragma once

#include "probe/card.h"

/* A zeroed struct is an empty list. */
struct card_list {
    struct card *cards; /* by index */
    size_t n_cards;
    size_t n_withheld;    /* on the bus but not in NVML: a container was not given them */
    struct error warning; /* why a backend found nothing, if there is something to say */
    bool none_can_come;   /* the list is empty, and waiting for a driver would not change that */
};

void card_list_done(struct card_list *list);
int card_list_copy(const struct card_list *list, struct card_list *ret);
const struct card *card_list_find(const struct card_list *list, const char *address);
/* The one card that a user's selector names. The error lists the cards there are. */
int card_list_select(const struct card_list *list, const char *selector, const struct card **ret,
                     struct error *error);
