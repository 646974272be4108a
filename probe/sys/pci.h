/* Lists cards as sysfs shows them, without asking any driver. Nothing here wakes a card. */
#pragma once

#include "probe/card.h"
#include "probe/sys/sysroot.h"

struct pci_device {
    char address[PCI_ADDRESS_SIZE];
    char path[PATH_MAX];           /* its directory */
    unsigned vendor_id, device_id; /* 0 if unknown */
    char driver[32];
    int drm_index, render_minor; /* -1 if it has no such node */
};

/* Display controllers and accelerators of every vendor, by address. The array is for free(). */
int pci_list_gpus(const struct sysroot *sysroot, struct pci_device **ret, size_t *ret_count);
/* -ENODEV if it is not on the bus. The DRM numbers are left unknown. */
int pci_find(const struct sysroot *sysroot, const char *address, struct pci_device *ret);

/* `driver` is the one that Berth can read the card through. */
enum card_state pci_device_state(const struct pci_device *device, const char *driver);
/* The same for a card that was found earlier, or -ENODEV if it has left the bus. */
int pci_card_state(const struct sysroot *sysroot, const struct card *card, const char *driver);

/* Whether a PCI class code is one that a GPU can have. */
bool pci_class_is_gpu(unsigned long class);
/* `path` is the device's directory. A device with no runtime power management counts as awake. */
bool pci_is_suspended(const char *path);
