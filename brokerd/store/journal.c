#include "brokerd/store/journal.h"

#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "common/array.h"
#include "common/fileio.h"
#include "common/json.h"
#include "common/text.h"

#define FORMAT 1
#define MARK_PREFIX "closed-"
#define HEADER_SIZE 128
#define FILE_MAX (256 * MIB)

/* 32-bit FNV-1a, which a JSON number can hold. */
#define CHECKSUM_START 2166136261U
#define CHECKSUM_PRIME 16777619U

static uint32_t checksum_add(uint32_t checksum, const char *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        checksum = (checksum ^ (uint8_t)bytes[i]) * CHECKSUM_PRIME;
    return checksum;
}

int journal_open(struct journal *journal, const char *directory) {
    int r = make_directories(directory, 0700);
    if (r < 0)
        return r;

    _cleanup_close_ int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return negative_errno();
    if (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return -EBUSY;

    journal->dir_fd = TAKE_FD(fd);
    (void)read_attribute(AT_FDCWD, "/proc/sys/kernel/random/boot_id", journal->boot_id,
                         sizeof(journal->boot_id));
    return 0;
}

void journal_done(struct journal *journal) {
    journal->fd = safe_close(journal->fd);
    journal->dir_fd = safe_close(journal->dir_fd);
}

/* A power cut can leave the file in any state, header and all, and that is no cause for alarm. */
static bool predates_boot(const struct journal *journal) {
    usec_t boot_usec = now_usec(CLOCK_REALTIME) - now_usec(CLOCK_BOOTTIME);
    struct stat st;

    return fstatat(journal->dir_fd, JOURNAL_NAME, &st, 0) == 0 &&
           (usec_t)st.st_mtim.tv_sec < boot_usec / USEC_PER_SEC;
}

/* The checksum does not cover the header, and after a reboot nothing is blocked. So a damaged id
 * must not pass for another boot's, which is random and differs nearly everywhere. */
static bool is_another_boot_id(const char *saved, const char *own) {
    size_t length = strlen(own), n_different = 0;

    if (strlen(saved) != length || strspn(saved, "0123456789abcdef-") != length)
        return false;
    for (size_t i = 0; i < length; i++)
        n_different += saved[i] != own[i];
    return n_different > length / 2;
}

static void check_contents(const struct journal *journal, struct journal_contents *contents) {
    struct buffer *lines = &contents->lines;
    _cleanup_json_ cJSON *header = NULL;

    if (lines->size < HEADER_SIZE || json_parse_object(lines->data, HEADER_SIZE, &header) < 0) {
        error_format(&contents->damage, 0, "it has no header");
        contents->earlier_boot = predates_boot(journal);
        return;
    }

    uint64_t format = json_get_u64(header, "format", 0), size = json_get_u64(header, "size", 0);
    const char *boot_id = json_get_string(header, "boot_id", "");
    contents->earlier_boot = is_another_boot_id(boot_id, journal->boot_id);
    buffer_consume(lines, HEADER_SIZE);

    if (!contents->earlier_boot && !streq(boot_id, journal->boot_id)) {
        error_format(&contents->damage, 0, "its boot id is wrong");
        contents->earlier_boot = predates_boot(journal);
    }
    if (format != FORMAT) {
        error_format(&contents->damage, 0, "its format is %" PRIu64 ", and this berthd reads %d",
                     format, FORMAT);
        buffer_truncate(lines, 0);
    } else if (size > lines->size)
        error_format(&contents->damage, 0, "it has been cut short");
    else if (checksum_add(CHECKSUM_START, lines->data, size) != json_get_u64(header, "sum", 0))
        error_format(&contents->damage, 0, "its checksum is wrong");
    else /* whatever lies beyond was never committed, so nobody has heard of it */
        buffer_truncate(lines, size);
}

void journal_mark_closed(const struct journal *journal, uint64_t number) {
    char name[64];

    (void)snprintf(name, sizeof(name), MARK_PREFIX "%" PRIu64, number);
    (void)safe_close(openat(journal->dir_fd, name, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
}

/* Lists the marks in `contents`, or with NULL removes them. */
static void visit_marks(const struct journal *journal, struct journal_contents *contents) {
    int fd = openat(journal->dir_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    _cleanup_closedir_ DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    uint64_t number;

    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        const char *digits = startswith(entry->d_name, MARK_PREFIX);

        if (!digits || parse_u64(digits, &number) < 0)
            continue;
        if (contents)
            (void)ARRAY_APPEND(contents->closed, contents->n_closed, number);
        else
            (void)unlinkat(journal->dir_fd, entry->d_name, 0);
    }
}

void journal_read(struct journal *journal, struct journal_contents *ret) {
    *ret = (struct journal_contents){0};

    int r = read_file(journal->dir_fd, JOURNAL_NAME, FILE_MAX, &ret->lines);
    ret->missing = r == -ENOENT;
    visit_marks(journal, ret);
    if (r >= 0)
        check_contents(journal, ret);
    else if (r != -ENOENT)
        error_format(&ret->damage, r, "it cannot be read: %m");

    /* A link, so that the damage is still there to be found if the broker is killed right now. */
    if (!isempty(ret->damage.message)) {
        (void)unlinkat(journal->dir_fd, JOURNAL_NAME ".damaged", 0);
        if (linkat(journal->dir_fd, JOURNAL_NAME, journal->dir_fd, JOURNAL_NAME ".damaged", 0) < 0)
            log_debug("cannot keep a copy of the damaged state: %m");
    }
}

static void format_header(const struct journal *journal, char header[static HEADER_SIZE]) {
    int size =
        snprintf(header, HEADER_SIZE,
                 "{\"format\":%d,\"boot_id\":\"%s\",\"size\":%" PRIu64 ",\"sum\":%" PRIu32 "}",
                 FORMAT, journal->boot_id, journal->size, journal->checksum);

    memset(header + size, ' ', (size_t)(HEADER_SIZE - size));
    header[HEADER_SIZE - 1] = '\n';
}

static int write_at(int fd, const char *data, size_t size, uint64_t offset) {
    ssize_t n = pwrite(fd, data, size, (off_t)offset);

    return n < 0 ? negative_errno() : (size_t)n < size ? -ENOSPC : 0;
}

int journal_append(struct journal *journal, const struct buffer *lines) {
    char header[HEADER_SIZE];

    int r = buffer_status(lines);
    if (r >= 0)
        r = write_at(journal->fd, lines->data, lines->size, HEADER_SIZE + journal->size);
    if (r >= 0) {
        journal->size += lines->size;
        journal->checksum = checksum_add(journal->checksum, lines->data, lines->size);
        format_header(journal, header);
        r = write_at(journal->fd, header, sizeof(header), 0);
    }
    if (r < 0)
        journal->fd = safe_close(journal->fd);
    return r;
}

int journal_rewrite(struct journal *journal, const struct buffer *lines) {
    _cleanup_buffer_ struct buffer file = {0};
    char header[HEADER_SIZE];

    journal->fd = safe_close(journal->fd);
    journal->size = lines->size;
    journal->checksum = checksum_add(CHECKSUM_START, lines->data, lines->size);
    format_header(journal, header);
    buffer_append(&file, header, sizeof(header));
    buffer_append(&file, buffer_string(lines), lines->size);
    if (lines->failed || file.failed)
        return -ENOMEM;

    /* It holds the workers' keys. */
    int r = replace_file(journal->dir_fd, JOURNAL_NAME, file.data, file.size, 0600);
    if (r < 0)
        return r;

    visit_marks(journal, NULL);
    journal->fd = openat(journal->dir_fd, JOURNAL_NAME, O_WRONLY | O_CLOEXEC);
    return journal->fd < 0 ? negative_errno() : 0;
}

bool journal_is_deleted(const struct journal *journal) {
    struct stat st;

    return fstat(journal->fd, &st) < 0 || st.st_nlink == 0;
}

int journal_check(const struct journal *journal) {
    struct statfs disk;

    if (journal_is_deleted(journal))
        return -ENOENT;

    /* An append that fits the file's last block succeeds on a full disk. */
    if (fstatfs(journal->fd, &disk) == 0 && disk.f_blocks > 0 &&
        (geteuid() == 0 ? disk.f_bfree : disk.f_bavail) == 0)
        return -ENOSPC;
    return 0;
}
