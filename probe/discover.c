#include "probe/discover.h"

#include "common/array.h"
#include "common/text.h"
#include "probe/sys/pci.h"
#include "probe/vendors.h"

int probe_card_state(const struct probe *probe, const struct card *card) {
    return pci_card_state(&probe->sysroot, card, vendor_ops(card->vendor)->driver);
}

static int add_from_sysfs(const struct probe *probe, struct card_list *list) {
    _cleanup_free_ struct pci_device *devices = NULL;
    size_t n_devices = 0;

    int r = pci_list_gpus(&probe->sysroot, &devices, &n_devices);
    for (size_t i = 0; r >= 0 && i < n_devices; i++)
        for (enum vendor vendor = 0; r >= 0 && vendor < N_VENDORS; vendor++) {
            const struct pci_device *device = &devices[i];
            if (!probe_serves(probe, vendor) ||
                (device->vendor_id != vendor_ops(vendor)->pci_vendor_id &&
                 !streq(device->driver, vendor_ops(vendor)->driver)))
                continue;

            struct card card = card_make(vendor, device->address);
            card.index = device->drm_index;
            card.render_minor = device->render_minor;
            card.state = pci_device_state(device, vendor_ops(vendor)->driver);
            TEXT_COPY(card.driver, device->driver);
            r = ARRAY_APPEND(list->cards, list->n_cards, card);
        }
    return r;
}

/* A card that is off its driver cannot be identified, so keep what was known of it before. */
static void recall_absent_card(struct card *card, const struct card *known) {
    struct card now = *card;

    *card = *known;
    card->state = now.state;
    card->hip_ordinal = -1;
    TEXT_COPY(card->driver, now.driver);
}

static bool index_is_taken(const struct card_list *list, const struct card *card, int index) {
    for (size_t i = 0; i < list->n_cards; i++)
        if (&list->cards[i] != card && list->cards[i].index == index)
            return true;
    return false;
}

/* Makes indices unique. An AMD card on its driver always keeps its DRM number. In a clash, a card
 * that is off its driver loses its index, and an NVIDIA card takes the next free one. */
static void settle_indices(struct card_list *list) {
    for (size_t i = list->n_cards; i-- > 0;) {
        struct card *card = &list->cards[i];
        if (card->state != CARD_PRESENT && index_is_taken(list, card, card->index))
            card->index = -1;
    }
    for (size_t i = list->n_cards; i-- > 0;) {
        struct card *card = &list->cards[i];
        if (card->state != CARD_PRESENT || (card->vendor == VENDOR_AMD && card->index >= 0))
            continue;
        while (card->index < 0 || index_is_taken(list, card, card->index))
            card->index++;
    }
}

static bool is_named(const struct probe *probe, const struct card *card) {
    for (size_t i = 0; i < probe->n_selectors; i++)
        if (card_selector_matches(&probe->selectors[i], card))
            return true;
    return probe->schedule_all;
}

/* Off its driver a card may show neither its chip nor its number. */
static bool is_undecided(const struct probe *probe, const struct card *card) {
    if (card->state == CARD_PRESENT)
        return false;

    for (size_t i = 0; i < probe->n_selectors; i++)
        if (probe->selectors[i].index >= 0)
            return true;
    return probe->schedule_supported && !card->kind_known;
}

/* Advice names a card by its address, since its number can change from one boot to the next. */
static void schedule(const struct probe *probe, struct card *card) {
    bool by_default = probe->schedule_supported && isempty(card->unsupported);

    card->scheduled = !card->unmeasurable && (by_default || is_named(probe, card));
    card->undecided = !card->scheduled && is_undecided(probe, card);
    if (card->scheduled)
        card->unscheduled_reason[0] = '\0';
    else if (card->unmeasurable)
        TEXT_COPY(card->unscheduled_reason, card->unsupported);
    else if (!probe->schedule_supported)
        (void)snprintf(card->unscheduled_reason, sizeof(card->unscheduled_reason),
                       "it is not in berthd's --gpu list: add %s to schedule it", card->address);
    else
        (void)snprintf(card->unscheduled_reason, sizeof(card->unscheduled_reason),
                       "%s: start berthd with --gpu auto,%s to schedule it", card->unsupported,
                       card->address);
}

static int compare_cards(const void *left, const void *right) {
    const struct card *a = left, *b = right;

    /* As unsigned, no index sorts last. */
    if (a->index != b->index)
        return (unsigned)a->index < (unsigned)b->index ? -1 : 1;
    return strcmp(a->address, b->address);
}

/* Under WSL2 the Windows driver has the GPU, and Linux reaches it through /dev/dxg. NVML works
 * there, but nothing reports an AMD card's memory. */
static void note_wsl(const struct probe *probe, struct card_list *list) {
    if (list->n_cards > 0 || !probe_serves(probe, VENDOR_AMD) ||
        access(SYSROOT_PATH(&probe->sysroot, "/dev/dxg"), F_OK) < 0)
        return;

    list->none_can_come = true;
    error_format(
        &list->warning, 0,
        "this is WSL2, where Windows has the GPU and there is no amdgpu driver to report its "
        "memory");
}

int probe_discover(const struct probe *probe, const struct card_list *previous,
                   struct card_list *ret) {
    _cleanup_(card_list_done) struct card_list list = {0};

    int r = add_from_sysfs(probe, &list);
    for (enum vendor vendor = 0; r >= 0 && vendor < N_VENDORS; vendor++)
        if (probe_serves(probe, vendor))
            r = vendor_ops(vendor)->identify(probe, previous, &list);
    if (r < 0)
        return r;

    for (size_t i = 0; i < list.n_cards; i++) {
        const struct card *known = card_list_find(previous, list.cards[i].address);
        if (known && list.cards[i].state != CARD_PRESENT)
            recall_absent_card(&list.cards[i], known);
    }
    note_wsl(probe, &list);
    settle_indices(&list);
    for (size_t i = 0; i < list.n_cards; i++) {
        struct card *card = &list.cards[i];

        if (card->index < 0)
            TEXT_COPY(card->id, card->address);
        else
            (void)snprintf(card->id, sizeof(card->id), "gpu%d", card->index);
        schedule(probe, card);
    }
    if (list.n_cards > 1)
        qsort(list.cards, list.n_cards, sizeof(*list.cards), compare_cards);

    *ret = TAKE_VALUE(list, (struct card_list){0});
    return 0;
}
