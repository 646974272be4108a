#include "brokerd/store/numbers.h"

#include <inttypes.h>

#include "common/fileio.h"
#include "common/json.h"
#include "common/text.h"

#define FORMAT 1
#define SUFFIX ".numbers"
#define BLOCK 1000
#define NUMBER_MAX (UINT64_C(1) << 48)

uint64_t numbers_read_reserved(const char *socket_path) {
    _cleanup_free_ char *path = text_format("%s" SUFFIX, socket_path);
    _cleanup_buffer_ struct buffer text = {0};
    _cleanup_json_ cJSON *json = NULL;

    /* The socket may be in /tmp, where anyone could have put a pipe or a link under this name. */
    _cleanup_close_ int fd =
        path ? open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK) : -EBADF;
    if (fd < 0 || read_all(fd, KIB, &text) < 0 ||
        json_parse_object(buffer_string(&text), text.size, &json) < 0)
        return 0;

    uint64_t number = json_get_u64(json, "reserved", 0);
    return json_get_u64(json, "format", 0) == FORMAT && number < NUMBER_MAX ? number : 0;
}

uint64_t numbers_reserve(const char *socket_path, uint64_t reserved, uint64_t last_number) {
    if (last_number + BLOCK / 2 < reserved)
        return reserved;

    reserved = ROUND_UP(last_number + BLOCK, BLOCK);
    _cleanup_free_ char *path = text_format("%s" SUFFIX, socket_path);
    _cleanup_free_ char *text =
        text_format("{\"format\":%d,\"reserved\":%" PRIu64 "}\n", FORMAT, reserved);

    int r = path && text ? replace_file(AT_FDCWD, path, text, strlen(text), 0600) : -ENOMEM;
    if (r < 0)
        log_debug_errno(r, "cannot write %s" SUFFIX ": %m", socket_path);
    return reserved;
}
