#include "probe/nvidia/identify.h"

#include "common/array.h"
#include "common/text.h"
#include "probe/nvidia/nvml.h"
#include "probe/sys/pci.h"

/* Adds a card that NVML described, now or earlier, or replaces what sysfs said of it. */
static int merge(struct card_list *list, const struct card *described) {
    struct card *card = (struct card *)card_list_find(list, described->address);

    if (!card)
        return ARRAY_APPEND(list->cards, list->n_cards, *described);
    if (card->state == CARD_PRESENT)
        *card = *described;
    return 0;
}

static int describe(const struct nvml *nvml, unsigned index, struct card *ret,
                    struct error *error) {
    char address[PCI_ADDRESS_SIZE];
    struct nvml_device *device;
    struct nvml_pci_info pci;
    int major, minor;

    int result = nvml->nvmlDeviceGetHandleByIndex_v2(index, &device);
    if (result == NVML_SUCCESS)
        result = nvml->nvmlDeviceGetPciInfo_v3(device, &pci);
    if (result != NVML_SUCCESS)
        return nvml_check(nvml, result, "find a card", error);
    if (pci_address_normalize(pci.bus_id, address) < 0)
        return error_set(error, EINVAL, "NVML gives card %u no PCI address", index);

    *ret = card_make(VENDOR_NVIDIA, address);
    ret->index = (int)index;
    ret->kind_known = true;
    TEXT_COPY(ret->driver, NVIDIA_DRIVER);
    if (nvml->nvmlDeviceGetName(device, ret->name, sizeof(ret->name)) != NVML_SUCCESS)
        TEXT_COPY(ret->name, "NVIDIA GPU");
    if (nvml->nvmlDeviceGetCudaComputeCapability(device, &major, &minor) == NVML_SUCCESS)
        (void)snprintf(ret->arch, sizeof(ret->arch), "sm_%d%d", major, minor);

    struct nvml_memory memory;
    struct error refusal;
    ret->unmeasurable = nvml_read_memory(nvml, device, &memory, &refusal) == -EOPNOTSUPP;
    if (ret->unmeasurable)
        TEXT_COPY(ret->unsupported, refusal.message);
    return nvml_check(nvml, nvml->nvmlDeviceGetUUID(device, ret->uuid, sizeof(ret->uuid)),
                      "identify a card", error);
}

/* Returns whether NVML described every card that it has. */
static int ask_nvml(const struct probe *probe, const struct card_list *previous,
                    struct card_list *list) {
    _cleanup_(nvml_close) struct nvml nvml = {0};
    bool complete = true;
    unsigned count;

    if (nvml_open(&nvml, &probe->sysroot, &list->warning) < 0 ||
        nvml_check(&nvml, nvml.nvmlDeviceGetCount_v2(&count), "count cards", &list->warning) < 0)
        return false;

    for (unsigned index = 0; index < count; index++) {
        struct card card;

        if (describe(&nvml, index, &card, &list->warning) < 0) {
            complete = false;
            continue;
        }
        /* NVML renumbers the rest when one card goes to a virtual machine. */
        const struct card *known = card_list_find(previous, card.address);
        const struct card *on_bus = card_list_find(list, card.address);
        card.nvml_only = !on_bus || on_bus->nvml_only;
        if (known && known->index >= 0 && !isempty(known->uuid))
            card.index = known->index;
        else if (on_bus && on_bus->index >= 0 && probe_serves(probe, VENDOR_AMD))
            card.index = on_bus->index;
        if (merge(list, &card) < 0)
            return -ENOMEM;
    }
    return complete;
}

static bool awaits_nvml(const struct card *card) {
    return card->vendor == VENDOR_NVIDIA && card->state == CARD_PRESENT && isempty(card->uuid);
}

static int recall_cards(const struct probe *probe, const struct card_list *previous,
                        struct card_list *list) {
    for (size_t i = 0; previous && i < previous->n_cards; i++) {
        const struct card *known = &previous->cards[i];

        if (known->state != CARD_PRESENT || isempty(known->uuid))
            continue;
        /* A listed card's state is not read again. If it had left its driver in between, it would
         * pass for a new card, and NVML would be opened in the middle of its unbinding. */
        if ((card_list_find(list, known->address) ||
             pci_card_state(&probe->sysroot, known, NVIDIA_DRIVER) == CARD_PRESENT) &&
            merge(list, known) < 0)
            return -ENOMEM;
    }
    return 0;
}

/* Whether the list already has every card of NVML's, as far as can be told without opening NVML. */
static bool is_up_to_date(const struct card_list *previous, const struct card_list *list) {
    size_t n_awaiting = 0, n_nvidia = 0;

    for (size_t i = 0; i < list->n_cards; i++) {
        n_awaiting += awaits_nvml(&list->cards[i]);
        n_nvidia += list->cards[i].vendor == VENDOR_NVIDIA;
    }
    /* If the first discovery finds no card on the bus, this may be a sandbox that hides the bus,
     * and only NVML can tell. */
    return previous ? n_awaiting == previous->n_withheld : n_nvidia > 0 && n_awaiting == 0;
}

int nvidia_identify(const struct probe *probe, const struct card_list *previous,
                    struct card_list *list) {
    int r = recall_cards(probe, previous, list);
    if (r >= 0)
        r = is_up_to_date(previous, list) ? 1 : ask_nvml(probe, previous, list);
    if (r < 0)
        return r;

    bool nvml_listed_all = r > 0;
    for (size_t i = list->n_cards; i-- > 0;) {
        struct card *card = &list->cards[i];

        if (card->vendor != VENDOR_NVIDIA || !isempty(card->uuid))
            continue;
        card->kind_known = true;
        TEXT_COPY(card->name, "NVIDIA GPU");
        if (nvml_listed_all && awaits_nvml(card)) {
            ARRAY_REMOVE(list->cards, list->n_cards, i);
            list->n_withheld++;
        }
    }
    return 0;
}
