#include "client/lease/options.h"

#define MEMBER(name) offsetof(struct lease_options, name)

static const char *const backends[] = {"auto", "amd", "nvidia", "all", NULL};
static const char *const priorities[] = {"hold", "foreground", "interactive", "batch", NULL};
static const char *const allocations[] = {"auto", "managed", "device", NULL};
static const char *const speculations[] = {"auto", "off", "lookup", "mtp", NULL};
static const char *const kv_caches[] = {"f16", "q8", NULL};
static const char *const devices[] = {"auto", "hip", "cuda", "cpu", NULL};

const struct option_spec lease_option_specs[] = {
    {"as", "NAME", option_nonempty, MEMBER(name), "the lease's name; by default the command's",
     NULL},
    {"gpu", "ID", option_nonempty, MEMBER(gpu),
     "this card: 1, gpu1, card1 or a PCI address; by default the first that is free", NULL},
    {"gpu-backend", "B", option_keyword, MEMBER(backend), "only a card of amd or of nvidia",
     backends},
    {"priority", "P", option_keyword, MEMBER(priority),
     "hold, foreground, interactive (the default) or batch", priorities},
    {"wait", "T", option_duration, MEMBER(wait_usec), "give up after this long; by default never",
     NULL},
    {"max-time", "T", option_duration, MEMBER(max_time_usec),
     "warn, then drain, once the lease has been held this long", NULL},
    {"share", NULL, option_bool, MEMBER(share),
     "run beside other sharers; budgets left out are estimated or learned", NULL},
    {"vram-mib", "N", option_mib, MEMBER(vram_bytes), "the VRAM that a sharer will take", NULL},
    {"host-mib", "N", option_mib, MEMBER(host_bytes),
     "what the job will take from host RAM, GTT included", NULL},
    {"needs-mib", "N", option_mib, MEMBER(needs_bytes),
     "take only this much VRAM, and share the card (discrete cards only)", NULL},
    {"no-borrow", NULL, option_bool, MEMBER(no_borrow),
     "inside another lease, wait for a turn instead of borrowing its card", NULL},
    {"quiet", NULL, option_bool, MEMBER(quiet), "say only what goes wrong", NULL},
    {0},
};

const struct option_spec model_option_specs[] = {
    {"model", "FILE", option_once, MEMBER(model), "the GGUF model for the lease's worker", NULL},
    {"context", "N", option_tokens, MEMBER(context),
     "its context length in tokens, such as 4096 or 32k", NULL},
    {"device", "D", option_keyword, MEMBER(device),
     "auto, hip, cuda or cpu; only auto falls back to the CPU", devices},
    {"alloc", "A", option_keyword, MEMBER(alloc),
     "where the weights go: auto, managed or device memory", allocations},
    {"parallel", "N", option_unsigned, MEMBER(parallel), "how many requests it answers at once",
     NULL},
    {"speculate", "HOW", option_keyword, MEMBER(speculate),
     "how it drafts tokens: auto, off, lookup or mtp", speculations},
    {"kv-cache", "TYPE", option_keyword, MEMBER(kv_cache), "f16, or q8 for about half the memory",
     kv_caches},
    {0},
};

const char *lease_options_device(const struct lease_options *options) {
    const char *device = options->device ?: getenv("BERTH_DEVICE");
    return device && *device ? device : NULL;
}

int lease_options_check_device(const struct lease_options *options, struct error *error) {
    const struct option_spec *spec = option_find(model_option_specs, "device");
    const char *device = lease_options_device(options);

    if (!device || !(options->worker || options->model || options->alloc) ||
        spec->parse(spec, device, (void *)&device, error) >= 0)
        return 0;
    return error_set(error, EINVAL, "BERTH_DEVICE: %s", error->message);
}
