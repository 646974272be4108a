#include "brokerd/core/state.h"

#include "common/text.h"

void core_init(struct core *core, const struct policy *policy, const struct core_hooks *hooks,
               void *userdata) {
    *core = (struct core){
        .policy = policy,
        .hooks = hooks,
        .userdata = userdata,
        .host = {.total_bytes = BYTES_UNKNOWN,
                 .headroom_bytes = BYTES_UNKNOWN,
                 .immediate_bytes = BYTES_UNKNOWN},
    };
    list_init(&core->cards);
    list_init(&core->queue);
    list_init(&core->leaders);
    list_init(&core->granted);
    list_init(&core->changed);
}

void core_set_time(struct core *core, usec_t now_usec) {
    core->now_usec = MAX(core->now_usec, now_usec);
}

bool core_is_due(struct core *core, usec_t since_usec, usec_t span_usec) {
    usec_t due_usec = saturating_add(since_usec, span_usec);

    if (due_usec <= core->now_usec)
        return true;
    core->deadline_usec = MIN(core->deadline_usec, due_usec);
    return false;
}

void core_touch(struct core *core, struct lease *lease) {
    core->touched = true;
    if (lease && list_is_empty(&lease->changed_link))
        list_insert_before(&core->changed, &lease->changed_link);
}

void core_touch_first(struct core *core, struct lease *lease) {
    core->touched = true;
    list_remove(&lease->changed_link);
    list_insert_before(core->changed.next, &lease->changed_link);
}

struct lease *core_next_changed(struct core *core) {
    if (list_is_empty(&core->changed))
        return NULL;

    struct lease *lease = CONTAINER_OF(core->changed.next, struct lease, changed_link);
    list_remove(&lease->changed_link);
    return lease;
}

void core_add_card(struct core *core, struct core_card *card) {
    struct list *position = &core->cards;

    list_remove(&card->link);
    LIST_FOREACH(struct core_card, other, &core->cards, link)
        if ((unsigned)other->info.index > (unsigned)card->info.index) {
            position = &other->link;
            break;
        }
    list_insert_before(position, &card->link);
    core_touch(core, NULL);
}

struct core_card *core_find_card(const struct core *core, const char *address) {
    LIST_FOREACH(struct core_card, card, &core->cards, link)
        if (streq(card->info.address, address))
            return card;
    return NULL;
}

bool core_has_sharer(const struct core *core, const struct core_card *card) {
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (lease->card == card && lease_is_on_card(lease) && lease_is_sized(lease))
            return true;
    return false;
}

bool core_has_vfio_hold(const struct core *core, const struct core_card *card) {
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (lease->card == card && lease->request.vfio && lease_is_running(lease))
            return true;
    return false;
}

bool core_may_probe(const struct core *core, const struct core_card *card) {
    return card_is_present(card) && !core_has_vfio_hold(core, card);
}
