#include "inference/verbs/verbs.h"

#include "inference/tokenizer/tokenizer.h"

#define MEMBER(name) offsetof(struct verb_options, name)

const struct option_spec model_option[] = {
    {"model", "FILE", option_once, MEMBER(model), "a GGUF file, or any part of a split one", NULL},
    {0},
};

const struct option_spec device_options[] = {
    {"device", "DEVICE", option_choice, MEMBER(device.kind), "where to compute",
     (const char *const[]){[DEVICE_AUTO] = "auto",
                           [DEVICE_HIP] = "hip",
                           [DEVICE_CUDA] = "cuda",
                           [DEVICE_CPU] = "cpu",
                           NULL}},
    {"alloc", "MODE", option_choice, MEMBER(device.alloc), "where weights and the KV cache go",
     (const char *const[]){
         [ALLOC_AUTO] = "auto", [ALLOC_MANAGED] = "managed", [ALLOC_DEVICE] = "device", NULL}},
    {"hip-library", "FILE", option_string, MEMBER(device.hip_library),
     "the HIP runtime, if it is in no usual place", NULL},
    {0},
};

const struct option_spec context_option[] = {
    {"context", "TOKENS", option_tokens, MEMBER(context_length), "the context length", NULL},
    {"parallel", "N", option_unsigned, MEMBER(n_parallel), "requests that run at once (4)", NULL},
    {"kv-cache", "TYPE", option_choice, MEMBER(kv_cache), "how keys and values are kept",
     kv_cache_names},
    {0},
};

const struct option_spec threads_option[] = {
    {"threads", "N", option_unsigned, MEMBER(n_threads), "threads to compute with on the CPU",
     NULL},
    {0},
};

const struct option_spec json_option[] = {
    {"json", NULL, option_bool, MEMBER(json), "print JSON", NULL},
    {0},
};

int verb_parse(const struct command_line *command, int argc, char **argv) {
    int r = options_parse(command, argc, argv);
    if (r < 0)
        return r;

    for (const struct option_group *group = command->groups; group && group->specs; group++)
        if (group->specs == model_option && !((struct verb_options *)group->target)->model)
            return log_error_errno(EINVAL, "--model is required; see %s --help", command->name);
    return 0;
}

int verb_check_tokenizer(const struct gguf *gguf, const struct model *model, struct error *error) {
    int r = tokenizer_check(gguf, model_info(model)->n_vocabulary, error);
    return model_error_add_way_out(gguf, r, error);
}
