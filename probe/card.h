/* The facts about a card that hold for as long as one driver stays bound to it. Plain data. */
#pragma once

#include "common/error.h"
#include "common/units.h"

#define PCI_ADDRESS_SIZE 17 /* "0000:c2:00.0"; a domain can have up to eight digits */

enum vendor {
    VENDOR_AMD,
    VENDOR_NVIDIA,
    N_VENDORS,
};

enum card_state {
    CARD_PRESENT,     /* on its vendor's driver, so it can be read */
    CARD_PASSTHROUGH, /* on vfio-pci */
    CARD_DETACHED,    /* on the bus with no driver, or with one that Berth cannot read */
};

struct card {
    char address[PCI_ADDRESS_SIZE]; /* normalised. This is the identity; the rest can change */
    int index;                      /* -1 for a card that has never been seen on its driver */
    char id[PCI_ADDRESS_SIZE];      /* "gpu1", or the address while there is no index */
    enum vendor vendor;
    enum card_state state;
    char driver[32]; /* empty if none is bound */
    bool nvml_only;  /* sysfs does not show it, as in some sandboxes */
    char name[96];
    char arch[16]; /* "gfx1151", "sm_90", or empty */

    bool apu;              /* also true while !kind_known, since an APU's rules are the stricter */
    bool kind_known;       /* the kernel or the chip table said so */
    char unsupported[160]; /* why it is not scheduled by default, or empty */
    bool unmeasurable;     /* its driver reports no memory figures, so it cannot be opted in */
    bool hidden_from_hip;  /* KFD does not show it here, so HIP's device numbers mean other cards */
    bool scheduled;
    bool undecided; /* it is off its driver, and may turn out to be scheduled once it is on it */
    char unscheduled_reason[256]; /* with the way to opt it in */

    int render_minor;        /* N of /dev/dri/renderDN, or -1 */
    int hip_ordinal;         /* its place among KFD's GPUs, or -1 */
    uint32_t kfd_gpu_id;     /* 0 if KFD does not know it */
    uint64_t kfd_bank_bytes; /* the size of the pool that hipMalloc draws on, or BYTES_UNKNOWN */
    char uuid[96];           /* NVIDIA's "GPU-...", or empty */
};

/* A model takes the same memory on every card of one kind. */
enum card_kind {
    CARD_KIND_APU,
    CARD_KIND_AMD, /* a discrete card */
    CARD_KIND_NVIDIA,
    N_CARD_KINDS,
};

enum card_kind card_kind_of(const struct card *card);
const char *card_kind_to_string(enum card_kind kind); /* "apu", "amd", "nvidia" */

/* A card of which only the vendor and address are known yet. */
struct card card_make(enum vendor vendor, const char *address);

const char *vendor_to_string(enum vendor vendor); /* "amd", "nvidia" */
int vendor_from_string(const char *name);         /* or -EINVAL */
const char *card_state_to_string(enum card_state state);

/* Takes "C2:00.0" or "00000000:C2:00.0" to "0000:c2:00.0". Returns 0 or -EINVAL. */
int pci_address_normalize(const char *text, char ret[static PCI_ADDRESS_SIZE]);

/* How a user names a card: "1", "gpu1", "card1", or an address with or without its domain. */
struct card_selector {
    int index; /* -1 if it is an address */
    char address[PCI_ADDRESS_SIZE];
    bool any_domain;
};

int card_selector_parse(const char *text, struct card_selector *ret, struct error *error);
bool card_selector_matches(const struct card_selector *selector, const struct card *card);

/* The variables that point HIP, CUDA and Mesa at the card. */
#define CARD_VARIABLES_MAX 8
struct card_variable {
    const char *name;
    bool unset; /* device filters stack, so those that are not used must go */
    char value[96];
};

/* Returns how many it filled. */
size_t card_environment(const struct card *card,
                        struct card_variable ret[static CARD_VARIABLES_MAX]);
