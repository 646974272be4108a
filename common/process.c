#include "common/process.h"

#include <limits.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "common/fileio.h"
#include "common/text.h"

/* Numbered as in proc_pid_stat(5). */
enum {
    FIELD_STATE = 3,
    FIELD_PARENT = 4,
    FIELD_FLAGS = 9,
    FIELD_CPU_FIRST = 14,
    FIELD_CPU_LAST = 17,
    FIELD_THREADS = 20,
    FIELD_START = 22,
};

#define PF_FORKNOEXEC 0x40
#define PF_KTHREAD 0x200000

int process_id_compare(const void *a, const void *b) {
    const struct process_id *x = a, *y = b;

    if (x->pid != y->pid)
        return x->pid < y->pid ? -1 : 1;
    return (x->start_ticks > y->start_ticks) - (x->start_ticks < y->start_ticks);
}

int process_stat_parse(const char *line, struct process_stat *ret) {
    /* The name may itself hold blanks and parentheses, so fields count from the last one. */
    const char *name = strchr(line, '('), *cursor = strrchr(line, ')');
    uint64_t fields[FIELD_START + 1];

    if (!name || !cursor || cursor < name || cursor[1] != ' ')
        return -EBADMSG;

    struct process_stat stat = {.id.pid = (pid_t)strtol(line, NULL, 10)};
    memcpy(stat.name, name + 1, MIN((size_t)(cursor - name - 1), sizeof(stat.name) - 1));
    char state = cursor[2];

    for (int field = FIELD_STATE; field <= FIELD_START; field++) {
        cursor = strchr(cursor, ' ');
        if (!cursor)
            return -EBADMSG;
        fields[field] = strtoull(++cursor, NULL, 10);
    }

    stat.id.start_ticks = fields[FIELD_START];
    stat.parent = (pid_t)fields[FIELD_PARENT];
    for (int field = FIELD_CPU_FIRST; field <= FIELD_CPU_LAST; field++)
        stat.cpu_ticks += fields[field];
    stat.stopped = state == 'T' || state == 't';
    stat.kernel_thread = fields[FIELD_FLAGS] & PF_KTHREAD;
    stat.forked_without_exec = fields[FIELD_FLAGS] & PF_FORKNOEXEC;
    /* A main thread that has ended shows as a zombie while the other threads run on. */
    stat.exited = (state == 'Z' || state == 'X') && fields[FIELD_THREADS] <= 1;
    *ret = stat;
    return 0;
}

int process_stat_read(pid_t pid, struct process_stat *ret) {
    char path[32], line[1024];

    (void)snprintf(path, sizeof(path), "/proc/%d/stat", pid);
    int r = read_attribute(AT_FDCWD, path, line, sizeof(line));
    if (r < 0)
        return r == -ENOENT ? -ESRCH : r;
    return process_stat_parse(line, ret);
}

static int process_check_alive(struct process_id id) {
    struct process_stat stat;

    int r = process_stat_read(id.pid, &stat);
    if (r < 0)
        return r;
    return process_id_equal(stat.id, id) && !stat.exited ? 0 : -ESRCH;
}

bool process_is_alive(struct process_id id) {
    /* If /proc cannot be read, as when descriptors have run out, the process counts as alive. */
    return process_check_alive(id) != -ESRCH;
}

int process_open(struct process_id id) {
    _cleanup_close_ int fd = (int)syscall(SYS_pidfd_open, id.pid, 0);
    if (fd < 0)
        return negative_errno();

    /* The start time is checked after the open, so the PID cannot have been reused in between. */
    int r = process_check_alive(id);
    return r < 0 ? r : TAKE_FD(fd);
}

int process_signal(struct process_id id, int signal_number) {
    _cleanup_close_ int fd = process_open(id);
    if (fd < 0)
        return fd;
    return syscall(SYS_pidfd_send_signal, fd, signal_number, NULL, 0) < 0 ? negative_errno() : 0;
}

int process_sibling_program(const char *name, char **ret_path) {
    char self[PATH_MAX];

    ssize_t size = readlink("/proc/self/exe", self, sizeof(self));
    if (size < 0)
        return negative_errno();

    const char *slash = memrchr(self, '/', (size_t)size);
    if (!slash)
        return -ENOENT;

    *ret_path = text_format("%.*s/%s", (int)(slash - self), self, name);
    return *ret_path ? 0 : -ENOMEM;
}

void process_raise_descriptor_limit(void) {
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

void process_reserve_standard_streams(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            (void)open("/dev/null", O_RDWR | O_CLOEXEC);
}
