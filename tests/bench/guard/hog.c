/* Takes memory at 4 GiB a second, or as near to that as it can, until it is killed. After each step
 * it prints how many KiB it has taken, how many are available, and the microseconds that have
 * passed. Usage: guard-hog gtt|ram MEMINFO */
#include <inttypes.h>
#include <sys/mman.h>

#include "common/fileio.h"
#include "common/text.h"
#include "fixtures/host/client.h"
#include "probe/sys/meminfo.h"

#define STEP_BYTES (32 * MIB)
#define STEP_USEC (USEC_PER_SEC / (4 * GIB / STEP_BYTES))

static bool take(int host) {
    if (host >= 0)
        return simhost_allocate(host, 0, SIMHOST_GTT, STEP_BYTES) >= 0;
    return mmap(NULL, STEP_BYTES, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) != MAP_FAILED;
}

int main(int argc, char **argv) {
    usec_t start_usec = now_usec(CLOCK_MONOTONIC);
    char text[8 * KIB];

    if (argc != 3)
        return EXIT_FAILURE;
    int host = streq(argv[1], "gtt") ? simhost_connect() : -EBADF;
    if (host < 0 && !streq(argv[1], "ram"))
        return EXIT_FAILURE;

    for (uint64_t n = 1; take(host) && read_attribute(AT_FDCWD, argv[2], text, sizeof(text)) > 0;
         n++) {
        usec_t usec = now_usec(CLOCK_MONOTONIC) - start_usec;

        (void)dprintf(STDOUT_FILENO, "%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", n * STEP_BYTES / KIB,
                      find_kib(text, "MemAvailable:") / KIB, usec);
        (void)usleep((useconds_t)saturating_sub(n * STEP_USEC, usec));
    }
    return EXIT_FAILURE;
}
