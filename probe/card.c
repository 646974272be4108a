#include "probe/card.h"

#include <ctype.h>
#include <limits.h>

#include "common/text.h"

static const char *const vendor_names[] = {[VENDOR_AMD] = "amd", [VENDOR_NVIDIA] = "nvidia"};

const char *vendor_to_string(enum vendor vendor) {
    return vendor_names[vendor];
}

int vendor_from_string(const char *name) {
    return TEXT_LOOKUP(vendor_names, name);
}

const char *card_state_to_string(enum card_state state) {
    static const char *const names[] = {
        [CARD_PRESENT] = "present",
        [CARD_PASSTHROUGH] = "passthrough",
        [CARD_DETACHED] = "detached",
    };
    return names[state];
}

enum card_kind card_kind_of(const struct card *card) {
    if (card->vendor == VENDOR_NVIDIA)
        return CARD_KIND_NVIDIA;
    return card->apu ? CARD_KIND_APU : CARD_KIND_AMD;
}

const char *card_kind_to_string(enum card_kind kind) {
    static const char *const names[N_CARD_KINDS] = {"apu", "amd", "nvidia"};

    return names[kind];
}

/* Takes one to `digits_max` hex digits and then `end`. */
static bool take_hex(const char **text, size_t digits_max, char end, uint32_t *ret) {
    size_t n_digits = strspn(*text, "0123456789abcdefABCDEF");
    if (n_digits == 0 || n_digits > digits_max || (*text)[n_digits] != end)
        return false;

    *ret = (uint32_t)strtoul(*text, NULL, 16);
    *text += n_digits + 1;
    return true;
}

static bool has_domain(const char *address) {
    return strchr(address, ':') != strrchr(address, ':');
}

int pci_address_normalize(const char *text, char ret[static PCI_ADDRESS_SIZE]) {
    uint32_t domain = 0, bus, slot, function;

    if (has_domain(text) && !take_hex(&text, 8, ':', &domain))
        return -EINVAL;
    if (!take_hex(&text, 2, ':', &bus) || !take_hex(&text, 2, '.', &slot) ||
        !take_hex(&text, 1, '\0', &function) || slot > 0x1f || function > 7)
        return -EINVAL;

    (void)snprintf(ret, PCI_ADDRESS_SIZE, "%04x:%02x:%02x.%x", domain, (uint8_t)bus, slot,
                   function);
    return 0;
}

int card_selector_parse(const char *text, struct card_selector *ret, struct error *error) {
    const char *digits = text;
    uint64_t index;

    while (isalpha((unsigned char)*digits))
        digits++;
    size_t prefix_size = (size_t)(digits - text);
    bool known_prefix = prefix_size == 0 ||
                        (prefix_size == 3 && strncasecmp(text, "gpu", 3) == 0) ||
                        (prefix_size == 4 && strncasecmp(text, "card", 4) == 0);
    if (known_prefix && parse_u64(digits, &index) >= 0 && index <= INT_MAX) {
        *ret = (struct card_selector){.index = (int)index};
        return 0;
    }

    *ret = (struct card_selector){.index = -1, .any_domain = !has_domain(text)};
    if (pci_address_normalize(text, ret->address) < 0)
        return error_set(error, EINVAL,
                         "'%s' names no GPU: use an index (1, gpu1, card1) or a PCI address "
                         "(0000:c2:00.0)",
                         text);
    return 0;
}

bool card_selector_matches(const struct card_selector *selector, const struct card *card) {
    if (selector->index >= 0)
        return selector->index == card->index;
    if (selector->any_domain)
        return streq(strchr(selector->address, ':'), strchr(card->address, ':') ?: "");
    return streq(selector->address, card->address);
}

static struct card_variable variable(const char *name, const char *value) {
    struct card_variable result = {.name = name, .unset = isempty(value)};

    TEXT_COPY(result.value, value ?: "");
    return result;
}

size_t card_environment(const struct card *card,
                        struct card_variable ret[static CARD_VARIABLES_MAX]) {
    char ordinal[16] = "", tag[sizeof("pci-") + PCI_ADDRESS_SIZE];
    size_t n = 0;

    /* ROCr lies below HIP, so its filter also covers OpenCL and anything else that bypasses HIP. */
    if (card->vendor == VENDOR_AMD && (card->hip_ordinal >= 0 || card->hidden_from_hip))
        (void)snprintf(ordinal, sizeof(ordinal), "%d", card->hip_ordinal);
    ret[n++] = variable("ROCR_VISIBLE_DEVICES", ordinal);
    /* Ray and vLLM raise an error if ROCr's is set alone. HIP counts among the cards that ROCr's
     * filter leaves, so the card is always its number 0. To both, -1 means no card. */
    ret[n++] = variable("HIP_VISIBLE_DEVICES", card->hip_ordinal >= 0 ? "0" : ordinal);
    ret[n++] = variable("GPU_DEVICE_ORDINAL", NULL);
    ret[n++] = variable("CUDA_VISIBLE_DEVICES", card->uuid);
    if (card->vendor != VENDOR_AMD)
        return n;

    (void)snprintf(tag, sizeof(tag), "pci-%s", card->address);
    for (char *c = tag; (c = strpbrk(c, ":."));)
        *c = '_';
    ret[n++] = variable("DRI_PRIME", tag);
    /* For Vulkan, MESA_VK_DEVICE_SELECT would outrank DRI_PRIME, so it is unset. The variable after
     * it hides the other cards. */
    ret[n++] = variable("MESA_VK_DEVICE_SELECT", NULL);
    ret[n++] = variable("MESA_VK_DEVICE_SELECT_FORCE_DEFAULT_DEVICE", "1");
    /* llama.cpp's filter counts among the cards that are left, and fails past the last. */
    ret[n++] = variable("GGML_VK_VISIBLE_DEVICES", NULL);
    return n;
}

struct card card_make(enum vendor vendor, const char *address) {
    struct card card = {
        .index = -1,
        .vendor = vendor,
        .render_minor = -1,
        .hip_ordinal = -1,
        .kfd_bank_bytes = BYTES_UNKNOWN,
    };

    TEXT_COPY(card.address, address);
    return card;
}
