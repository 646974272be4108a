#include "probe/sys/hotplug.h"

#include <libudev.h>

#include "common/text.h"
#include "probe/sys/pci.h"

DEFINE_CLEANUP(struct udev_device *, udev_device_unref);

struct hotplug {
    struct udev *udev;
    struct udev_monitor *monitor;
};

int hotplug_new(struct hotplug **ret) {
    _cleanup_(hotplug_freep) struct hotplug *hotplug = calloc(1, sizeof(*hotplug));
    if (!hotplug)
        return -ENOMEM;

    /* udevd reports a device once its node has the right permissions. Where udevd is not running,
     * listen to the kernel. */
    const char *source = access("/run/udev/control", F_OK) == 0 ? "udev" : "kernel";
    hotplug->udev = udev_new();
    if (hotplug->udev)
        hotplug->monitor = udev_monitor_new_from_netlink(hotplug->udev, source);
    if (!hotplug->monitor)
        return negative_errno();

    int r = udev_monitor_filter_add_match_subsystem_devtype(hotplug->monitor, "pci", NULL);
    if (r >= 0)
        r = udev_monitor_filter_add_match_subsystem_devtype(hotplug->monitor, "drm", NULL);
    if (r >= 0)
        r = udev_monitor_enable_receiving(hotplug->monitor);
    if (r < 0)
        return r;

    *ret = TAKE_PTR(hotplug);
    return 0;
}

struct hotplug *hotplug_free(struct hotplug *hotplug) {
    if (hotplug) {
        udev_monitor_unref(hotplug->monitor);
        udev_unref(hotplug->udev);
    }
    free(hotplug);
    return NULL;
}

int hotplug_fd(const struct hotplug *hotplug) {
    return udev_monitor_get_fd(hotplug->monitor);
}

/* Takes the address from the path, because sysfs no longer has a device that was removed. */
static bool find_address(const char *devpath, char ret[static PCI_ADDRESS_SIZE]) {
    char copy[PATH_MAX];

    TEXT_COPY(copy, devpath ?: "");
    for (char *slash; (slash = strrchr(copy, '/')); *slash = '\0')
        if (pci_address_normalize(slash + 1, ret) >= 0)
            return true;
    return false;
}

static bool translate(struct udev_device *device, struct hotplug_event *ret) {
    const char *action = udev_device_get_action(device) ?: "";
    const char *class = udev_device_get_property_value(device, "PCI_CLASS");
    bool is_pci = streq(udev_device_get_subsystem(device) ?: "", "pci");

    /* A "change" is a monitor being plugged in, or the like. */
    if (streq(action, "change") || (class && !pci_class_is_gpu(strtoul(class, NULL, 16))))
        return false;
    ret->unbound = is_pci && (streq(action, "unbind") || streq(action, "remove"));
    return find_address(udev_device_get_devpath(device), ret->address);
}

bool hotplug_next(struct hotplug *hotplug, struct hotplug_event *ret) {
    for (;;) {
        _cleanup_(udev_device_unrefp) struct udev_device *device =
            udev_monitor_receive_device(hotplug->monitor);

        *ret = (struct hotplug_event){0};
        if (!device)
            return errno == ENOBUFS;
        if (translate(device, ret))
            return true;
    }
}
