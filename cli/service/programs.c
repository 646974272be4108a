#include "cli/service/programs.h"

#include <ctype.h>
#include <libgen.h>
#include <sys/stat.h>

#include "common/fileio.h"
#include "common/log.h"
#include "common/process.h"
#include "common/text.h"
#include "common/units.h"

static const char *const programs[] = {"berthd", "berthctl", "berth-worker", "berth-gateway"};

/* systemd refuses a program's path that has one of these, however it is quoted. */
static bool has_refused_character(const char *path) {
    for (const char *c = path; *c; c++)
        if (iscntrl((unsigned char)*c) || strchr("\"'\\", *c))
            return true;
    return false;
}

/* By ProtectHome= and PrivateTmp=. */
static bool is_hidden_from_units(const char *path) {
    static const char *const hidden[] = {"/home/", "/root/", "/run/user/", "/tmp/", "/var/tmp/"};

    for (size_t i = 0; i < ELEMENTSOF(hidden); i++)
        if (startswith(path, hidden[i]))
            return true;
    return false;
}

static bool anyone_may_run(const char *program) {
    char copy[PATH_MAX];
    struct stat st;

    TEXT_COPY(copy, program);
    for (char *path = copy; !streq(path, "/"); path = dirname(path))
        if (stat(path, &st) < 0 || !(st.st_mode & S_IXOTH))
            return false;
    return true;
}

int programs_choose_directory(bool system, char **ret_directory, bool *ret_copies) {
    _cleanup_free_ char *berthd = NULL;

    int r = process_sibling_program("berthd", &berthd);
    if (r < 0)
        return log_error_errno(r, "cannot find berthd: %m");
    if (!system && has_refused_character(berthd))
        return log_error_errno(EINVAL,
                               "systemd cannot run %s, because its path has a quote, a backslash "
                               "or a control character; install Berth in another folder",
                               berthd);

    *ret_copies = system && (has_refused_character(berthd) || is_hidden_from_units(berthd) ||
                             !anyone_may_run(berthd));
    *ret_directory = strdup(*ret_copies ? PROGRAM_COPIES_DIRECTORY : dirname(berthd));
    return *ret_directory ? 0 : log_oom();
}

static int copy_program(int directory_fd, const char *name) {
    _cleanup_buffer_ struct buffer code = {0};
    _cleanup_free_ char *source = NULL;

    int r = process_sibling_program(name, &source);
    if (r >= 0)
        r = read_file(AT_FDCWD, source, GIB, &code);
    if (r >= 0)
        r = replace_file_synced(directory_fd, name, code.data, code.size, 0755);
    return r < 0 ? log_error_errno(r, "cannot copy %s to " PROGRAM_COPIES_DIRECTORY ": %m", name)
                 : 0;
}

int programs_copy(void) {
    int r = make_directories(PROGRAM_COPIES_DIRECTORY, 0755);

    _cleanup_close_ int fd = open(PROGRAM_COPIES_DIRECTORY, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return log_error_errno(r ?: errno, "cannot make " PROGRAM_COPIES_DIRECTORY ": %m");

    for (size_t i = 0; i < ELEMENTSOF(programs); i++)
        if ((r = copy_program(fd, programs[i])) < 0)
            return r;
    log_info("copied the programs to " PROGRAM_COPIES_DIRECTORY ", because the system's units "
             "cannot run them where they are; install the service again after you rebuild them");
    return 0;
}

int programs_remove_copies(void) {
    _cleanup_close_ int fd = open(PROGRAM_COPIES_DIRECTORY, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return 0;

    for (size_t i = 0; i < ELEMENTSOF(programs); i++)
        if (unlinkat(fd, programs[i], 0) < 0 && errno != ENOENT)
            return log_error_errno(errno, "cannot remove " PROGRAM_COPIES_DIRECTORY "/%s: %m",
                                   programs[i]);
    (void)rmdir(PROGRAM_COPIES_DIRECTORY);
    log_info("removed the copies in " PROGRAM_COPIES_DIRECTORY);
    return 0;
}
