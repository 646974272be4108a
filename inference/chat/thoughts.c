#include "inference/chat/thoughts.h"

#include <string.h>

const struct thought_format *thought_format_detect(const char *source, bool has_mistral_marker) {
    static const struct thought_format harmony = {
        "<|channel|>analysis" HARMONY_BODY,
        HARMONY_END,
        {"<|start|>", "<|channel|>", HARMONY_BODY, HARMONY_END},
        .has_channels = true,
    };
    static const struct thought_format gemma = {
        "<|channel>thought", "<channel|>", {"<|channel>", "<channel|>"}, .is_loose = true};
    static const struct thought_format mistral = {"[THINK]", "[/THINK]", {"[THINK]", "[/THINK]"}};
    static const struct thought_format usual = {"<think>", "</think>", {"<think>", "</think>"}};

    if (strstr(source, "<|channel|>"))
        return &harmony;
    if (strstr(source, gemma.close))
        return &gemma;
    return has_mistral_marker || strstr(source, mistral.open) ? &mistral : &usual;
}
