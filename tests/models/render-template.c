/* render-template FILE: renders the "source" of a JSON file with its "variables". */
#include "common/fileio.h"
#include "inference/chat/jinja/jinja.h"

int main(int argc, char **argv) {
    _cleanup_(jinja_freep) struct jinja *jinja = NULL;
    _cleanup_prompt_ struct prompt prompt = {0};
    _cleanup_buffer_ struct buffer file = {0};
    _cleanup_json_ cJSON *json = NULL;
    struct error error = {"expected a JSON file"};

    if (argc != 2 || read_file(AT_FDCWD, argv[1], 64 * MIB, &file) < 0 ||
        json_parse_object(file.data, file.size, &json) < 0 || !json_get(json, "variables") ||
        jinja_new(json_get_string(json, "source", ""), &jinja, &error) < 0 ||
        jinja_render(jinja, json_get(json, "variables"), &prompt, &error) < 0) {
        (void)fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }
    return write_all(STDOUT_FILENO, buffer_string(&prompt.text), prompt.text.size) < 0;
}
