#include "probe/sys/sysroot.h"

#include <stdarg.h>
#include <sys/stat.h>

#include "common/fileio.h"
#include "common/text.h"
#include "probe/sys/fields.h"

int sysroot_init(struct sysroot *sysroot, const char *folder, struct error *error) {
    struct stat status;

    *sysroot = (struct sysroot){0};
    if (isempty(folder))
        return 0;
    if (!realpath(folder, sysroot->path) || stat(sysroot->path, &status) < 0)
        return error_set(error, errno, "cannot use the sysroot %s: %m", folder);
    if (!S_ISDIR(status.st_mode))
        return error_set(error, ENOTDIR, "cannot use the sysroot %s: %m", folder);
    return 0;
}

const char *sysroot_path(char out[static PATH_MAX], const struct sysroot *sysroot,
                         const char *format, ...) {
    size_t root_size = (size_t)(stpcpy(out, sysroot->path) - out);
    va_list arguments;

    va_start(arguments, format);
    int size = vsnprintf(out + root_size, PATH_MAX - root_size, format, arguments);
    va_end(arguments);
    return size >= 0 && (size_t)size < PATH_MAX - root_size ? out : "";
}

static const char *join(char out[static PATH_MAX], const char *directory, const char *name) {
    return snprintf(out, PATH_MAX, "%s/%s", directory, name) < PATH_MAX && *directory ? out : "";
}

int read_text_in(const char *directory, const char *name, char *out, size_t capacity) {
    char path[PATH_MAX];

    return read_attribute(AT_FDCWD, join(path, directory, name), out, capacity);
}

int read_u64_in(const char *directory, const char *name, uint64_t *ret) {
    char path[PATH_MAX];

    return read_attribute_u64(AT_FDCWD, join(path, directory, name), ret);
}

bool exists_in(const char *directory, const char *name) {
    char path[PATH_MAX];

    return access(join(path, directory, name), F_OK) == 0;
}

int read_link_name_in(const char *directory, const char *name, char *out, size_t capacity) {
    char path[PATH_MAX], target[PATH_MAX];

    ssize_t size = readlink(join(path, directory, name), target, sizeof(target) - 1);
    if (size < 0)
        return negative_errno();
    target[size] = '\0';
    text_copy(out, capacity, basename(target));
    return 0;
}

int directory_next_number(DIR *directory, const char *prefix) {
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        const char *digits = startswith(entry->d_name, prefix);
        uint64_t number;

        if (digits && take_u64(&digits, &number) >= 0 && *digits == '\0' && number <= INT_MAX)
            return (int)number;
    }
    return -1;
}

static int compare_numbers(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

void sort_numbers(int *numbers, size_t count) {
    if (count > 1)
        qsort(numbers, count, sizeof(*numbers), compare_numbers);
}
