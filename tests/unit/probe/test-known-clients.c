/* What the probe remembers of a process between readings. The process is the test itself. */
#include <ftw.h>
#include <sys/stat.h>

#include "common/fileio.h"
#include "common/text.h"
#include "probe/amd/known-clients.h"
#include "probe/sys/sysroot.h"
#include "tests/unit/test.h"

#define CLIENT "drm-driver:\tamdgpu\ndrm-pdev:\t0000:c2:00.0\ndrm-client-id:\t5\n"
#define ONE_GIB CLIENT "drm-resident-gtt:\t1024 MiB\n"

struct scene {
    struct sysroot sysroot;
    struct card card;
    struct known_clients known;
    struct reading reading;
};

#define OWN_PATH(scene, format, ...) \
    SYSROOT_PATH(&(scene)->sysroot, "/proc/%d/" format, getpid(), ##__VA_ARGS__)

static int set_up(void **state) {
    struct scene *scene = *state = calloc(1, sizeof(*scene));

    TEXT_COPY(scene->sysroot.path, "/tmp/berth-clients-XXXXXX");
    TEXT_COPY(scene->card.address, "0000:c2:00.0");
    scene->card.kfd_gpu_id = 9;
    scene->known = (struct known_clients){.sysroot = &scene->sysroot, .card = &scene->card};
    return !mkdtemp(scene->sysroot.path) || make_directories(OWN_PATH(scene, "fd"), 0700) < 0 ||
           make_directories(OWN_PATH(scene, "fdinfo"), 0700) < 0;
}

static int remove_file(const char *path, _unused_ const struct stat *status, _unused_ int type,
                       _unused_ struct FTW *walk) {
    return remove(path);
}

static int tear_down(void **state) {
    _cleanup_free_ struct scene *scene = *state;

    known_clients_done(&scene->known);
    reading_done(&scene->reading);
    return nftw(scene->sysroot.path, remove_file, 8, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *path, const char *text) {
    assert_int_equal(replace_file(AT_FDCWD, path, text, strlen(text), 0600), 0);
}

static void open_client(struct scene *scene, int fd, const char *fdinfo) {
    put(OWN_PATH(scene, "fdinfo/%d", fd), fdinfo);
    assert_int_equal(symlink("/dev/dri/renderD128", OWN_PATH(scene, "fd/%d", fd)), 0);
}

static void close_client(struct scene *scene, int fd) {
    assert_int_equal(remove(OWN_PATH(scene, "fdinfo/%d", fd)), 0);
    assert_int_equal(remove(OWN_PATH(scene, "fd/%d", fd)), 0);
}

/* Not by its mode, which would not stop root. */
static void make_unreadable(struct scene *scene, int fd) {
    assert_int_equal(remove(OWN_PATH(scene, "fdinfo/%d", fd)), 0);
    assert_int_equal(mkdir(OWN_PATH(scene, "fdinfo/%d", fd), 0700), 0);
}

static void open_kfd(struct scene *scene, const char *bytes) {
    const struct sysroot *sysroot = &scene->sysroot;

    (void)make_directories(SYSROOT_PATH(sysroot, "/sys/class/kfd/kfd/proc/%d", getpid()), 0700);
    put(SYSROOT_PATH(sysroot, "/sys/class/kfd/kfd/proc/%d/vram_9", getpid()), bytes);
}

static const struct reading *take_reading(struct scene *scene, bool as_member) {
    struct read_request request = {&(struct process_id){getpid(), 0}, as_member, false, false};

    reading_done(&scene->reading);
    scene->reading.hip_pool = POOL_GTT;
    assert_int_equal(known_clients_update(&scene->known, &request), 0);
    assert_int_equal(known_clients_report(&scene->known, &scene->reading), 0);
    return &scene->reading;
}

static void assert_one_client(const struct reading *reading, enum client_source source,
                              uint64_t bytes) {
    assert_int_equal(reading->n_clients, 1);
    assert_int_equal(reading->clients[0].source, source);
    assert_int_equal(reading->clients[0].memory.resident_bytes[POOL_GTT], bytes);
}

TEST(a_reading_looks_only_where_it_is_told) {
    open_client(*state, 4, ONE_GIB);
    assert_int_equal(take_reading(*state, false)->n_clients, 0);
    assert_one_client(take_reading(*state, true), CLIENT_OBSERVED, GIB);
    assert_one_client(take_reading(*state, false), CLIENT_OBSERVED, GIB);
}

TEST(a_client_is_followed_to_another_descriptor) {
    open_client(*state, 4, ONE_GIB);
    (void)take_reading(*state, true);
    open_client(*state, 7, ONE_GIB);
    close_client(*state, 4);
    assert_one_client(take_reading(*state, false), CLIENT_OBSERVED, GIB);
    close_client(*state, 7);
    assert_int_equal(take_reading(*state, false)->n_processes, 0);
}

TEST(an_interrupted_read_is_not_a_release) {
    struct scene *scene = *state;

    open_client(scene, 4, ONE_GIB);
    (void)take_reading(scene, true);
    put(OWN_PATH(scene, "fdinfo/4"), CLIENT);
    assert_one_client(take_reading(scene, false), CLIENT_OBSERVED, GIB);
}

TEST(an_unreadable_process_keeps_what_it_held) {
    open_client(*state, 4, ONE_GIB);
    open_kfd(*state, "4096");
    (void)take_reading(*state, false);
    make_unreadable(*state, 4);

    const struct reading *reading = take_reading(*state, false);
    assert_one_client(reading, CLIENT_REMEMBERED, GIB);
    assert_true(reading->processes[0].unobserved);
}

TEST(a_reused_pid_inherits_nothing) {
    struct scene *scene = *state;

    open_client(scene, 4, ONE_GIB);
    open_kfd(scene, "4096");
    (void)take_reading(scene, false);

    /* What was seen is now an earlier process's, whose KFD entry lingers. */
    scene->known.entries[0].stat.id.start_ticks--;
    make_unreadable(scene, 4);
    assert_int_equal(take_reading(scene, false)->n_processes, 0);
    assert_int_equal(take_reading(scene, true)->n_processes, 0);
}

TEST(a_pids_new_owner_gets_a_context_with_its_own_client) {
    struct scene *scene = *state;

    open_kfd(scene, "4096");
    (void)take_reading(scene, false);
    scene->known.entries[0].stat.id.start_ticks--;
    open_client(scene, 4, ONE_GIB);
    (void)take_reading(scene, true);
    assert_true(take_reading(scene, false)->processes[0].has_context);
}

#define SCENE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENE_TEST(a_reading_looks_only_where_it_is_told),
        SCENE_TEST(a_client_is_followed_to_another_descriptor),
        SCENE_TEST(an_interrupted_read_is_not_a_release),
        SCENE_TEST(an_unreadable_process_keeps_what_it_held),
        SCENE_TEST(a_reused_pid_inherits_nothing),
        SCENE_TEST(a_pids_new_owner_gets_a_context_with_its_own_client),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
