/* The doctor's checks that run nothing on the card. */
#include <grp.h>
#include <math.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "cli/doctor/doctor.h"
#include "cli/view/doubt.h"
#include "common/fileio.h"
#include "common/text.h"
#include "common/version.h"
#include "probe/discover.h"

#define OS_RELEASE_MAX_BYTES (16 * KIB)

static void read_distribution(char *out, size_t capacity) {
    static const char key[] = "PRETTY_NAME=\"";
    _cleanup_buffer_ struct buffer text = {0};
    const char *name;

    (void)read_file(AT_FDCWD, "/etc/os-release", OS_RELEASE_MAX_BYTES, &text);
    name = strstr(buffer_string(&text), key);
    name = name ? name + strlen(key) : "an unknown distribution";
    (void)snprintf(out, capacity, "%.*s", (int)strcspn(name, "\"\n"), name);
}

void check_system(struct doctor *doctor) {
    struct findings *findings = &doctor->findings;
    struct utsname system = {0};
    struct host_reading host;
    char distribution[128];

    (void)uname(&system);
    read_distribution(distribution, sizeof(distribution));
    findings_add(findings, VERDICT_OK, "system", NULL, "Berth %s on %s, Linux %s, %s",
                 BERTH_VERSION, distribution, system.release, system.machine);
    if (*doctor->probe.sysroot.path)
        findings_add(findings, VERDICT_WARNING, "sysroot", NULL,
                     "a sysroot is in use: this report is not about real hardware");

    probe_read_host(&doctor->probe, &host);
    if (host.headroom_bytes == BYTES_UNKNOWN)
        findings_add(findings, VERDICT_FAILED, "host RAM", "make /proc/meminfo readable",
                     "it cannot be read, so no APU lease would be granted");
    else
        findings_add(findings, host.virtualized ? VERDICT_WARNING : VERDICT_OK, "host RAM", NULL,
                     "%s available of %s%s%s", FORMAT_BYTES(host.headroom_bytes),
                     FORMAT_BYTES(host.total_bytes),
                     isnan(host.pressure) ? "; the kernel reports no pressure" : "",
                     host.virtualized ? "; these are a container's figures" : "");
}

static bool user_is_listed_in(const struct group *group) {
    const struct passwd *user = getpwuid(getuid());

    for (char *const *member = group->gr_mem; user && *member; member++)
        if (streq(*member, user->pw_name))
            return true;
    return false;
}

static void suggest_access(const struct stat *node, char *out, size_t capacity) {
    const mode_t group_access = S_IRGRP | S_IWGRP;
    const struct group *group = getgrgid(node->st_gid);

    if (node->st_gid == 0 || (node->st_mode & group_access) != group_access)
        text_copy(out, capacity,
                  "give it to the render group with a udev rule: SUBSYSTEM==\"kfd|drm\", "
                  "KERNEL==\"kfd|renderD*\", GROUP=\"render\", MODE=\"0660\"");
    else if (!group)
        (void)snprintf(out, capacity, "join group %u; for a container, that is --group-add %u",
                       (unsigned)node->st_gid, (unsigned)node->st_gid);
    else if (user_is_listed_in(group))
        (void)snprintf(out, capacity, "you have joined %s since you logged in: log in again",
                       group->gr_name);
    else
        (void)snprintf(out, capacity, "sudo usermod -aG %s \"$USER\", and log in again",
                       group->gr_name);
}

static void check_node(struct doctor *doctor, const char *name, const char *if_missing) {
    struct findings *findings = &doctor->findings;
    char path[PATH_MAX + 64], remedy[256];
    struct stat node;

    (void)snprintf(path, sizeof(path), "%s%s", doctor->probe.sysroot.path, name);
    if (stat(path, &node) < 0) {
        findings_add(findings, VERDICT_FAILED, "device node", if_missing, "%s is missing", name);
    } else if (access(path, R_OK | W_OK) < 0) {
        suggest_access(&node, remedy, sizeof(remedy));
        findings_add(findings, VERDICT_FAILED, "groups", remedy, "you may not use %s (mode %04o)",
                     name, (unsigned)node.st_mode & ALLPERMS);
    } else {
        findings_add(findings, VERDICT_OK, "device node", NULL, "you may use %s", name);
    }
}

/* Checks the node of every AMD card, scheduled or not: ROCm does not start if one is denied. */
void check_device_nodes(struct doctor *doctor, const struct card_list *cards) {
    bool seen[N_VENDORS] = {false};
    char path[PATH_MAX + 64];

    (void)snprintf(path, sizeof(path), "%s/dev", doctor->probe.sysroot.path);
    if (access(path, F_OK) < 0) {
        findings_add(&doctor->findings, VERDICT_SKIPPED, "device node", NULL,
                     "the sysroot has no dev/");
        return;
    }

    for (const struct card *card = cards->cards; card < cards->cards + cards->n_cards; card++) {
        seen[card->vendor] = true;
        if (card->vendor != VENDOR_AMD || card->render_minor < 0)
            continue;
        (void)snprintf(path, sizeof(path), "/dev/dri/renderD%d", card->render_minor);
        check_node(doctor, path, "for a container, pass --device /dev/dri");
    }
    if (seen[VENDOR_AMD])
        check_node(doctor, "/dev/kfd",
                   "use a kernel with CONFIG_HSA_AMD; for a container, pass --device /dev/kfd");
    if (seen[VENDOR_NVIDIA])
        check_node(doctor, "/dev/nvidiactl",
                   "run nvidia-modprobe; for a container, pass --gpus all");
}

static void check_pools(const struct doctor_target *target, const struct reading *reading) {
    const struct pool_reading *vram = &reading->pools[POOL_VRAM], *gtt = &reading->pools[POOL_GTT];
    _cleanup_buffer_ struct buffer text = {0};

    buffer_printf(&text, "VRAM %s of %s", FORMAT_BYTES(vram->used_bytes),
                  FORMAT_BYTES(vram->total_bytes));
    if (gtt->total_bytes != BYTES_UNKNOWN)
        buffer_printf(&text, ", GTT %s of %s", FORMAT_BYTES(gtt->used_bytes),
                      FORMAT_BYTES(gtt->total_bytes));
    if (reading->hip_pool >= 0)
        buffer_printf(&text, "; hipMalloc should draw on %s, up to %s",
                      reading->hip_pool == POOL_GTT ? "GTT" : "VRAM",
                      FORMAT_BYTES(reading->hip_limit_bytes));
    findings_add(target->findings, VERDICT_OK, "pools", NULL, "%s", buffer_string(&text));
}

bool check_card(const struct doctor_target *target) {
    const struct card *card = target->card;
    _cleanup_(reading_done) struct reading reading;

    findings_add(target->findings, VERDICT_OK, "card", NULL, "%s at %s: %s, %s, %s", card->id,
                 card->address, card->name, *card->arch ? card->arch : "an unknown target",
                 card->apu ? "APU" : "discrete");

    card_reader_read(target->reader, &(struct read_request){0}, &reading);
    if (reading.result < 0)
        findings_add(target->findings, VERDICT_FAILED, "pools", NULL, "%s", reading.error.message);
    else
        check_pools(target, &reading);
    return reading.result >= 0;
}

void check_release_rule(const struct doctor_target *target, const cJSON *status) {
    _cleanup_buffer_ struct buffer advice = {0};

    view_doubt_advice(&advice, status_find_card(status, target->card),
                      json_get_u64(status, "doubt_max", 0));
    findings_add(target->findings, advice.size > 0 ? VERDICT_WARNING : VERDICT_OK, "release rule",
                 NULL, "%s",
                 advice.size > 0 ? buffer_string(&advice) : "it is exact: nothing is in doubt");
}
