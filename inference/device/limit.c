#include "inference/device/limit.h"

#include "common/fileio.h"
#include "common/text.h"

/* The size that HIP reports for its pool does not allow for the desktop or for the runtime's own
 * buffers, so by default a model may take only this share. */
#define HIP_CAP_PERCENT 80
#define MEMINFO_BYTES_MAX (64 * KIB)

/* Each from_ function returns 1 if it has set the limit, or 0 if the next one should be asked. */

static int from_setting(struct memory_limit *ret, struct error *error) {
    const char *setting = getenv("BERTH_MEMORY_LIMIT");

    if (isempty(setting))
        return 0;
    if (parse_size(setting, 1, &ret->bytes) < 0)
        return error_set(error, EINVAL, "BERTH_MEMORY_LIMIT=%s is not a size such as 48G", setting);
    ret->origin = "BERTH_MEMORY_LIMIT";
    return 1;
}

static int parse_cap(const char *text, uint64_t pool_bytes, uint64_t *ret_bytes) {
    size_t n_digits = strspn(text, "0123456789");
    unsigned long percent;

    /* Refuse a bare "90" or "0.9": the user meant a share, and not that many bytes. */
    if (n_digits == 0 || !streq(text + n_digits, "%"))
        return parse_size(text, 1, ret_bytes) < 0 || *ret_bytes < MIB ? -EINVAL : 0;

    percent = strtoul(text, NULL, 10);
    *ret_bytes = pool_bytes * percent / 100;
    return percent > 0 && percent <= 100 ? 0 : -ERANGE;
}

static int from_cap(const struct device_info *info, struct memory_limit *ret, struct error *error) {
    const char *setting = getenv("BERTH_ALLOC_CAP");

    if (!info)
        return 0;
    if (isempty(setting)) {
        ret->bytes = info->memory_bytes * HIP_CAP_PERCENT / 100;
        ret->origin = "80% of HIP's pool; BERTH_ALLOC_CAP changes that";
        return info->kind == DEVICE_HIP && ret->bytes > 0;
    }
    if (streq(setting, "none"))
        return 0;

    if (parse_cap(setting, info->memory_bytes, &ret->bytes) < 0)
        return error_set(error, EINVAL,
                         "BERTH_ALLOC_CAP=%s is not a share such as 90%%, a size or none", setting);
    ret->origin = "BERTH_ALLOC_CAP";
    return 1;
}

static int from_device(const struct device_info *info, struct memory_limit *ret) {
    if (!info || info->memory_bytes == 0)
        return 0;
    ret->bytes = info->memory_bytes;
    ret->origin = info->attributes.integrated ? "the GPU's unified memory" : "the GPU's memory";
    return 1;
}

static int from_meminfo(struct memory_limit *ret, struct error *error) {
    static const char key[] = "\nMemAvailable:";
    _cleanup_buffer_ struct buffer text = {0};
    const char *line;
    int r;

    r = read_file(AT_FDCWD, "/proc/meminfo", MEMINFO_BYTES_MAX, &text);
    if (r < 0)
        return error_set(error, r, "cannot read /proc/meminfo: %m");
    line = strstr(buffer_string(&text), key);
    if (!line)
        return error_set(error, ENODATA, "/proc/meminfo has no MemAvailable");

    ret->bytes = strtoull(line + strlen(key), NULL, 10) * KIB;
    ret->origin = "MemAvailable in /proc/meminfo";
    return 1;
}

int memory_limit_resolve(const struct device_info *info, struct memory_limit *ret,
                         struct error *error) {
    int r = from_setting(ret, error);

    if (r == 0)
        r = from_cap(info, ret, error);
    if (r == 0)
        r = from_device(info, ret);
    if (r == 0)
        r = from_meminfo(ret, error);
    return MIN(r, 0);
}
