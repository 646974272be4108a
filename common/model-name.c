#include "common/model-name.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdint.h>

#include "common/text.h"

#define SPLIT_SUFFIX "-00000-of-00000.gguf" /* each 0 stands for a digit */

size_t model_part_count(const char *path, int *ret_stem_size) {
    size_t size = strlen(path);
    if (size < strlen(SPLIT_SUFFIX))
        return 0;

    const char *suffix = path + size - strlen(SPLIT_SUFFIX);
    for (size_t i = 0; suffix[i]; i++)
        if (SPLIT_SUFFIX[i] == '0' ? !isdigit((uint8_t)suffix[i]) : suffix[i] != SPLIT_SUFFIX[i])
            return 0;

    *ret_stem_size = (int)(suffix - path);
    return strtoul(strrchr(suffix, '-') + 1, NULL, 10);
}

bool model_is_main_file(const char *path) {
    int stem_size = 0;

    if (fnmatch("?*.gguf", basename(path), FNM_CASEFOLD | FNM_PERIOD) != 0 ||
        strcasestr(basename(path), "mmproj") || strcasestr(basename(path), "imatrix"))
        return false;
    return model_part_count(path, &stem_size) == 0 || startswith(path + stem_size, "-00001-");
}

static bool looks_like_quantization(const char *word) {
    static const char *const patterns[] = {"Q[1-8]*", "[IT]Q[1-4]*", "F16*",      "F32*",
                                           "BF16*",   "FP16*",       "MXFP[48]*", "NVFP4*"};

    for (size_t i = 0; i < ELEMENTSOF(patterns); i++)
        if (fnmatch(patterns[i], word, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

const char *model_quantization(const char *path, char out[static MODEL_QUANTIZATION_SIZE]) {
    *out = '\0';
    for (const char *word = basename(path); *word;) {
        size_t size = strcspn(word, "-.");

        if (looks_like_quantization(word))
            (void)snprintf(out, MODEL_QUANTIZATION_SIZE, "%.*s", (int)size, word);
        word += size + (word[size] != '\0');
    }
    for (char *c = out; *c; c++)
        *c = (char)toupper((unsigned char)*c);
    return out;
}
