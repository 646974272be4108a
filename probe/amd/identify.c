#include "probe/amd/identify.h"

#include <amdgpu_drm.h>

#include "common/fileio.h"
#include "common/library.h"
#include "common/text.h"
#include "probe/amd/chips.h"
#include "probe/amd/kfd.h"
#include "probe/sys/fields.h"
#include "probe/sys/pci.h"
#include "probe/sys/sysroot.h"

#define NAMES_PATH "/usr/share/libdrm/amdgpu.ids"
#define NAMES_MAX_BYTES MIB

static unsigned read_core_version(const char *path) {
    static const char *const parts[] = {"ip_discovery/die/0/GC/0/major",
                                        "ip_discovery/die/0/GC/0/minor",
                                        "ip_discovery/die/0/GC/0/revision"};
    unsigned version = 0;

    for (size_t i = 0; i < ELEMENTSOF(parts); i++) {
        uint64_t part;
        if (read_u64_in(path, parts[i], &part) < 0 || part > 99)
            return 0;
        version = version * 100 + (unsigned)part;
    }
    return version;
}

/* Asks the driver, which wakes the card. Returns 1 for an APU and 0 for a discrete card. */
static int ask_driver_if_apu(int render_minor) {
    struct libdrm {
        int (*drmCommandWrite)(int fd, unsigned long command, void *data, unsigned long size);
    } libdrm;
    static const struct library_symbol symbols[] = {
        LIBRARY_SYMBOL(struct libdrm, drmCommandWrite),
        {0},
    };
    _cleanup_(library_closep) void *handle = NULL;
    struct drm_amdgpu_info_device info = {0};
    char node[32];

    (void)snprintf(node, sizeof(node), "/dev/dri/renderD%d", render_minor);
    _cleanup_close_ int fd = open(node, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return negative_errno();

    struct drm_amdgpu_info query = {
        .return_pointer = (uintptr_t)&info,
        .return_size = sizeof(info),
        .query = AMDGPU_INFO_DEV_INFO,
    };
    int r = library_open((const char *[]){"libdrm.so.2", NULL}, symbols, &libdrm, &handle, NULL);
    if (r >= 0)
        r = libdrm.drmCommandWrite(fd, DRM_AMDGPU_INFO, &query, sizeof(query));
    return r < 0 ? r : (info.ids_flags & AMDGPU_IDS_FLAGS_FUSION) != 0;
}

/* For a chip that the table lacks. Returns as ask_driver_if_apu() does. */
static int find_if_apu(const struct sysroot *sysroot, const struct card *card,
                       const struct card *known, const char *path) {
    if (known && known->kind_known)
        return known->apu;

    int r = -ENODATA;
    if (isempty(sysroot->path) && card->state == CARD_PRESENT && card->render_minor >= 0 &&
        !pci_is_suspended(path))
        r = ask_driver_if_apu(card->render_minor);
    if (r >= 0)
        return r;

    /* Only APUs have `uma`, and only discrete cards have `board_info`. A card may have neither. */
    if (exists_in(path, "uma"))
        return 1;
    return exists_in(path, "board_info") ? 0 : r;
}

/* libdrm's list has lines such as "1586,\tC1,\tAMD Radeon 8060S Graphics". Reading it directly
 * spares the card the ioctl that libdrm would make first. */
static bool find_marketing_name(const struct pci_device *device, struct card *card) {
    _cleanup_buffer_ struct buffer names = {0};
    char revision[16], key[32];

    if (read_text_in(device->path, "revision", revision, sizeof(revision)) < 0 ||
        read_file(AT_FDCWD, NAMES_PATH, NAMES_MAX_BYTES, &names) < 0)
        return false;

    (void)snprintf(key, sizeof(key), "%04X,\t%02lX,", device->device_id,
                   strtoul(revision, NULL, 16));
    const char *name = find_line(buffer_string(&names), key);
    if (name)
        copy_until(card->name, sizeof(card->name), name, "\n");
    return name;
}

static void set_name(struct card *card, const struct card *known, const struct pci_device *device,
                     const struct amd_chip *chip) {
    if (known)
        TEXT_COPY(card->name, known->name);
    else if (find_marketing_name(device, card))
        return;
    else if (chip)
        (void)snprintf(card->name, sizeof(card->name), "AMD %s", chip->name);
    else
        (void)snprintf(card->name, sizeof(card->name), "AMD device %04x", device->device_id);
}

static void set_support(struct card *card, unsigned target, bool listed) {
    if (target > 0)
        amd_target_format(target, card->arch, sizeof(card->arch));
    if (!listed)
        TEXT_COPY(card->unsupported, "Berth does not know this chip");
    else if (!amd_target_is_supported(target))
        (void)snprintf(card->unsupported, sizeof(card->unsupported), "%s is not a supported chip",
                       card->arch);
}

/* `node` is NULL if KFD does not list the card. */
static void identify_card(const struct sysroot *sysroot, struct card *card,
                          const struct card *known, const struct kfd_node *node) {
    struct pci_device device;

    if (pci_find(sysroot, card->address, &device) < 0) {
        card->state = CARD_DETACHED;
        device = (struct pci_device){0};
    }

    unsigned target = node ? node->target : 0;
    const struct amd_chip *chip =
        amd_chip_find(read_core_version(device.path), target, device.device_id);
    int apu = chip ? chip->apu : find_if_apu(sysroot, card, known, device.path);

    card->kind_known = apu >= 0;
    card->apu = apu != 0;
    set_name(card, known, &device, chip);
    set_support(card, target == 0 && chip ? chip->target : target, chip);
}

static bool node_is_card(const struct kfd_node *node, const struct card *card) {
    if (isempty(node->address))
        return node->render_minor >= 0 && node->render_minor == card->render_minor;
    return streq(node->address, card->address);
}

int amd_identify(const struct probe *probe, const struct card_list *previous,
                 struct card_list *list) {
    _cleanup_free_ struct kfd_node *nodes = NULL;
    size_t n_nodes;

    int n_denied = kfd_list_nodes(&probe->sysroot, &nodes, &n_nodes);
    if (n_denied < 0)
        return n_denied;

    for (size_t i = 0; i < list->n_cards; i++) {
        struct card *card = &list->cards[i];
        const struct kfd_node *node = NULL;

        if (card->vendor != VENDOR_AMD)
            continue;
        for (size_t j = 0; j < n_nodes && !node; j++)
            if (node_is_card(&nodes[j], card))
                node = &nodes[j];
        if (node) {
            card->hip_ordinal = (int)(node - nodes);
            card->kfd_gpu_id = node->gpu_id;
            card->kfd_bank_bytes = node->bank_bytes;
        }
        identify_card(&probe->sysroot, card, card_list_find(previous, card->address), node);

        /* Where KFD has no GPU at all, a job is no worse off on one card than on another. */
        card->hidden_from_hip =
            !node && card->state == CARD_PRESENT && (n_nodes > 0 || n_denied > 0);
        if (card->hidden_from_hip && isempty(card->unsupported))
            TEXT_COPY(card->unsupported, "HIP cannot see it, as when a container was not given it");
    }
    return 0;
}
