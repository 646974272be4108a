#include "inference/device/info.h"

#include "common/text.h"

static const char *const kind_names[] = {
    [DEVICE_AUTO] = "auto",
    [DEVICE_HIP] = "hip",
    [DEVICE_CUDA] = "cuda",
    [DEVICE_CPU] = "cpu",
};

static const char *const alloc_names[] = {
    [ALLOC_AUTO] = "auto",
    [ALLOC_MANAGED] = "managed",
    [ALLOC_DEVICE] = "device",
};

int device_kind_from_string(const char *name) {
    return TEXT_LOOKUP(kind_names, name);
}

const char *device_kind_to_string(enum device_kind kind) {
    return kind_names[kind];
}

int alloc_mode_from_string(const char *name) {
    return TEXT_LOOKUP(alloc_names, name);
}

const char *alloc_mode_to_string(enum alloc_mode mode) {
    return alloc_names[mode];
}
