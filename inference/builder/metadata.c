#include "inference/builder/metadata.h"

const char *metadata_key(struct metadata *metadata, const char *name) {
    snprintf(metadata->key, sizeof(metadata->key), "%s.%s", metadata->architecture, name);
    return metadata->key;
}

uint32_t metadata_count(struct metadata *metadata, const char *name, uint32_t fallback,
                        uint32_t minimum, uint32_t maximum) {
    uint32_t value = fallback;

    if (metadata->status >= 0)
        metadata->status =
            gguf_get_layer_u32(metadata->gguf, metadata_key(metadata, name),
                               fallback < minimum ? GGUF_REQUIRED : GGUF_OPTIONAL, metadata->layer,
                               metadata->n_layers, &value, metadata->error);
    if (value < minimum)
        metadata_fail(metadata, EBADMSG, "%s is %u, and must be at least %u", metadata->key, value,
                      minimum);
    if (value > maximum)
        metadata_fail(metadata, EOPNOTSUPP, "%s is %u, and only up to %u is supported",
                      metadata->key, value, maximum);
    return metadata->status < 0 ? minimum : value;
}

float metadata_positive(struct metadata *metadata, const char *name, float fallback) {
    float value = 0;

    if (metadata->status >= 0)
        metadata->status =
            gguf_get_float(metadata->gguf, metadata_key(metadata, name),
                           fallback > 0 ? GGUF_OPTIONAL : GGUF_REQUIRED, &value, metadata->error);
    if (value == 0)
        value = fallback;
    if (value <= 0)
        metadata_fail(metadata, EBADMSG, "%s is %g, and must be positive", metadata->key, value);
    return value;
}

bool metadata_flag(struct metadata *metadata, const char *name, bool fallback) {
    bool value = fallback;

    if (metadata->status >= 0)
        metadata->status = gguf_get_bool(metadata->gguf, metadata_key(metadata, name),
                                         GGUF_OPTIONAL, &value, metadata->error);
    return value;
}

bool metadata_layer_flag(struct metadata *metadata, const char *name, bool fallback) {
    struct gguf_array flags = {0};

    if (metadata->status >= 0)
        metadata->status = gguf_get_array(metadata->gguf, metadata_key(metadata, name),
                                          GGUF_OPTIONAL, GGUF_BOOL, &flags, metadata->error);
    if (metadata->status <= 0)
        return fallback;
    if (metadata->layer < flags.count)
        return flags.next[metadata->layer] != 0;
    metadata_fail(metadata, EBADMSG, "%s has no item for layer %u", metadata->key, metadata->layer);
    return fallback;
}

const char *metadata_string(struct metadata *metadata, const char *name, const char *fallback) {
    const char *value = fallback;

    if (metadata->status >= 0)
        metadata->status = gguf_get_string(metadata->gguf, metadata_key(metadata, name),
                                           GGUF_OPTIONAL, &value, metadata->error);
    return value;
}
