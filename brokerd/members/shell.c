#include "brokerd/members/shell.h"

#include "brokerd/procfs.h"
#include "common/text.h"
#include "probe/sys/sysroot.h"

#define LINK_SIZE 64

static const char *read_descriptor(pid_t pid, int fd, char out[static LINK_SIZE]) {
    char path[LINK_SIZE];

    (void)snprintf(path, sizeof(path), "/proc/%d/fd/%d", pid, fd);
    ssize_t size = readlink(path, out, LINK_SIZE - 1);
    out[MAX(size, 0)] = '\0';
    return out;
}

static bool runs_script(const struct buffer *words) {
    const char *end = words->data + words->size, *word = words->data, *before = "";

    while ((word += strlen(word) + 1) < end) {
        bool is_value = streq(before, "--rcfile") || streq(before, "--init-file") ||
                        streq(before, "-o") || streq(before, "--init-command");

        if (!is_value && (word[0] != '-' || (word[1] != '-' && strchr(word, 'c'))))
            return true;
        before = word;
    }
    return false;
}

bool shell_is_interactive(pid_t shell) {
    _cleanup_buffer_ struct buffer words = {0};
    char input[LINK_SIZE];

    (void)read_descriptor(shell, STDIN_FILENO, input);
    return (startswith(input, "/dev/pts/") || startswith(input, "/dev/tty")) &&
           procfs_read(shell, "cmdline", &words) >= 0 && words.size > 0 && !runs_script(&words);
}

bool shell_captures_output(pid_t shell, pid_t process) {
    char output[LINK_SIZE], link[LINK_SIZE];

    if (!startswith(read_descriptor(process, STDOUT_FILENO, output), "pipe:") ||
        streq(read_descriptor(shell, STDOUT_FILENO, link), output))
        return false;

    (void)snprintf(link, sizeof(link), "/proc/%d/fd", shell);
    _cleanup_closedir_ DIR *descriptors = opendir(link);
    for (int fd; (fd = directory_next_number(descriptors, "")) >= 0;)
        if (fd > STDERR_FILENO && streq(read_descriptor(shell, fd, link), output))
            return true;
    return false;
}
