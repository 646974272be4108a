#include "probe/sys/pci.h"

#include "common/array.h"
#include "common/text.h"
#include "probe/sys/fields.h"
#include "probe/sys/sysroot.h"

#define CLASS_DISPLAY 0x03 /* not just VGA: Strix Halo can be an "other" display controller */
#define CLASS_ACCELERATOR 0x12

bool pci_class_is_gpu(unsigned long class) {
    return class >> 16 == CLASS_DISPLAY || class >> 16 == CLASS_ACCELERATOR;
}

bool pci_is_suspended(const char *path) {
    char status[16];

    return read_text_in(path, "power/runtime_status", status, sizeof(status)) >= 0 &&
           startswith(status, "suspend");
}

static unsigned read_hex(const char *path, const char *name) {
    char text[16];

    return read_text_in(path, name, text, sizeof(text)) < 0 ? 0 : (unsigned)strtoul(text, NULL, 16);
}

/* Each fact has two sources, its own file or link and a line of uevent, and either will do. */
static int pci_read(const char *path, struct pci_device *ret) {
    char uevent[1024], name[NAME_MAX + 1], resolved[PATH_MAX];
    const char *line;

    *ret = (struct pci_device){.drm_index = -1, .render_minor = -1};
    TEXT_COPY(ret->path, path);
    if (read_text_in(path, "uevent", uevent, sizeof(uevent)) < 0)
        uevent[0] = '\0';

    line = find_line(uevent, "PCI_SLOT_NAME=");
    if (!line && !realpath(path, resolved))
        return -ENODEV;
    copy_until(name, sizeof(name), line ?: basename(resolved), "\n");
    if (pci_address_normalize(name, ret->address) < 0)
        return -ENODEV;

    ret->vendor_id = read_hex(path, "vendor");
    ret->device_id = read_hex(path, "device");
    line = find_line(uevent, "PCI_ID=");
    if (line && (ret->vendor_id == 0 || ret->device_id == 0))
        (void)sscanf(line, "%x:%x", &ret->vendor_id, &ret->device_id);

    if (read_link_name_in(path, "driver", ret->driver, sizeof(ret->driver)) < 0)
        copy_until(ret->driver, sizeof(ret->driver), find_line(uevent, "DRIVER=") ?: "", "\n");
    return 0;
}

struct pci_list {
    struct pci_device *devices;
    size_t n_devices;
};

/* Adds the device at `path` unless it is listed, and notes the DRM nodes that led to it. */
static int pci_list_add(struct pci_list *list, const char *path, int drm_index, int render_minor) {
    struct pci_device found;
    size_t i = 0;

    if (pci_read(path, &found) < 0)
        return 0;
    while (i < list->n_devices && !streq(list->devices[i].address, found.address))
        i++;
    if (i == list->n_devices && ARRAY_APPEND(list->devices, list->n_devices, found) < 0)
        return -ENOMEM;

    list->devices[i].drm_index = MAX(list->devices[i].drm_index, drm_index);
    list->devices[i].render_minor = MAX(list->devices[i].render_minor, render_minor);
    return 0;
}

static int first_number_in(const char *path, const char *prefix) {
    _cleanup_closedir_ DIR *directory = opendir(path);

    return directory_next_number(directory, prefix);
}

/* Lists the PCI bus, which also has the cards that are on no DRM driver. */
static int list_bus(const struct sysroot *sysroot, struct pci_list *list) {
    _cleanup_closedir_ DIR *bus = opendir(SYSROOT_PATH(sysroot, "/sys/bus/pci/devices"));
    int r = 0;

    for (const struct dirent *entry; r >= 0 && bus && (entry = readdir(bus));) {
        const char *path = SYSROOT_PATH(sysroot, "/sys/bus/pci/devices/%s", entry->d_name);
        unsigned class = read_hex(path, "class");
        if (entry->d_name[0] == '.' || (class != 0 && !pci_class_is_gpu(class)))
            continue;

        const char *nodes = SYSROOT_PATH(sysroot, "/sys/bus/pci/devices/%s/drm", entry->d_name);
        r = pci_list_add(list, path, first_number_in(nodes, "card"),
                         first_number_in(nodes, "renderD"));
    }
    return r;
}

static int list_drm_nodes(const struct sysroot *sysroot, struct pci_list *list, bool render) {
    _cleanup_closedir_ DIR *class = opendir(SYSROOT_PATH(sysroot, "/sys/class/drm"));
    const char *prefix = render ? "renderD" : "card";
    int r = 0;

    for (int number; r >= 0 && (number = directory_next_number(class, prefix)) >= 0;)
        r = pci_list_add(list, SYSROOT_PATH(sysroot, "/sys/class/drm/%s%d/device", prefix, number),
                         render ? -1 : number, render ? number : -1);
    return r;
}

static int compare_addresses(const void *a, const void *b) {
    return strcmp(((const struct pci_device *)a)->address, ((const struct pci_device *)b)->address);
}

int pci_list_gpus(const struct sysroot *sysroot, struct pci_device **ret, size_t *ret_count) {
    struct pci_list list = {0};

    if (list_bus(sysroot, &list) < 0 || list_drm_nodes(sysroot, &list, false) < 0 ||
        list_drm_nodes(sysroot, &list, true) < 0) {
        free(list.devices);
        return -ENOMEM;
    }
    if (list.n_devices > 1)
        qsort(list.devices, list.n_devices, sizeof(*list.devices), compare_addresses);
    *ret = list.devices;
    *ret_count = list.n_devices;
    return 0;
}

int pci_find(const struct sysroot *sysroot, const char *address, struct pci_device *ret) {
    if (pci_read(SYSROOT_PATH(sysroot, "/sys/bus/pci/devices/%s", address), ret) >= 0)
        return 0;

    /* A container or a sysroot may show the class and not the bus. */
    _cleanup_closedir_ DIR *class = opendir(SYSROOT_PATH(sysroot, "/sys/class/drm"));
    for (int index; (index = directory_next_number(class, "card")) >= 0;)
        if (pci_read(SYSROOT_PATH(sysroot, "/sys/class/drm/card%d/device", index), ret) >= 0 &&
            streq(ret->address, address))
            return 0;
    return -ENODEV;
}

enum card_state pci_device_state(const struct pci_device *device, const char *driver) {
    if (streq(device->driver, driver))
        return CARD_PRESENT;
    /* Vendors' variants, such as nvgrace_gpu_vfio_pci, count too. */
    if (strstr(device->driver, "vfio"))
        return CARD_PASSTHROUGH;
    /* Where sysfs does not name the driver, amdgpu's own files still give it away. */
    if (isempty(device->driver) && !exists_in(device->path, "uevent") &&
        exists_in(device->path, "mem_info_vram_total"))
        return CARD_PRESENT;
    return CARD_DETACHED;
}

int pci_card_state(const struct sysroot *sysroot, const struct card *card, const char *driver) {
    struct pci_device device;

    if (pci_find(sysroot, card->address, &device) >= 0)
        return (int)pci_device_state(&device, driver);
    return card->nvml_only ? CARD_PRESENT : -ENODEV;
}
