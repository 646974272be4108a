#include "inference/chat/calls/formats.h"

#include "inference/chat/calls/qwen.h"

/* The first match counts, so a more particular format comes before a more general one. */
static const struct call_format *const formats[] = {
    &call_format_qwen_tags,
    &call_format_qwen_json,
};

bool call_format_detect(const char *template_source, const struct call_format **ret) {
    for (size_t i = 0; i < ELEMENTSOF(formats); i++)
        if (formats[i]->detect(template_source)) {
            *ret = formats[i];
            return true;
        }
    *ret = &call_format_qwen_json;
    return false;
}
