/* The benchmark's job. It prints "PID START" and, on SIGUSR1, "END" as its last act: microseconds
 * of CLOCK_MONOTONIC. With an argument of sim, amd or nvidia it holds GPU memory in between. */
#include <dlfcn.h>
#include <inttypes.h>
#include <signal.h>

#include "common/text.h"
#include "common/units.h"
#include "fixtures/host/client.h"

#define HELD_BYTES (256 * MIB)

static bool take_simulated(void) {
    int host = simhost_connect();
    return host >= 0 && simhost_allocate(host, 0, SIMHOST_GTT, HELD_BYTES) >= 0;
}

static bool take_with_hip(void) {
    void *library = dlopen(getenv("BERTH_HIP_LIBRARY") ?: "libamdhip64.so", RTLD_NOW), *memory;
    int (*allocate)(void **, size_t) = library ? dlsym(library, "hipMalloc") : NULL;

    return allocate && allocate(&memory, HELD_BYTES) == 0;
}

static bool take_with_cuda(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW), *context;
    uint64_t memory;

    if (!library)
        return false;
    int (*init)(unsigned) = dlsym(library, "cuInit");
    int (*create)(void **, unsigned, int) = dlsym(library, "cuCtxCreate_v2");
    int (*allocate)(uint64_t *, size_t) = dlsym(library, "cuMemAlloc_v2");
    return init && create && allocate && init(0) == 0 && create(&context, 0, 0) == 0 &&
           allocate(&memory, HELD_BYTES) == 0;
}

static bool take_memory(const char *kind) {
    if (streq(kind, "sim"))
        return take_simulated();
    return streq(kind, "amd") ? take_with_hip() : take_with_cuda();
}

int main(int argc, char **argv) {
    usec_t start_usec = now_usec(CLOCK_MONOTONIC);
    sigset_t end;

    /* A submitted job's standard output is its log. */
    if (getenv("STAMP_OUTPUT") && !freopen(getenv("STAMP_OUTPUT"), "w", stdout))
        return EXIT_FAILURE;

    (void)sigemptyset(&end);
    (void)sigaddset(&end, SIGUSR1);
    (void)sigprocmask(SIG_BLOCK, &end, NULL);
    if (argc > 1 && !take_memory(argv[1])) {
        fprintf(stderr, "stamp: cannot take %s memory\n", argv[1]);
        return EXIT_FAILURE;
    }

    (void)dprintf(STDOUT_FILENO, "%d %" PRIu64 "\n", getpid(), start_usec);
    (void)sigwaitinfo(&end, NULL);
    (void)dprintf(STDOUT_FILENO, "%" PRIu64 "\n", now_usec(CLOCK_MONOTONIC));
    _exit(EXIT_SUCCESS);
}
