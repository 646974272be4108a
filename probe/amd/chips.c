#include "probe/amd/chips.h"

/* From the kernel's amdgpu_discovery.c, kfd_device.c and amdgpu_drv.c, and from pci.ids. */
static const struct amd_chip chips[] = {
    {90100, 90002, true, "Raven", {0x15dd, 0x15d8}},
    {90202, 90002, true, "Raven 2", {0}},
    {90300, 90012, true, "Renoir", {0x1636, 0x164c, 0x1638, 0x15e7}},
    {100103,
     100103,
     true,
     "Cyan Skillfish",
     {0x13fe, 0x143f, 0x13db, 0x13f9, 0x13fa, 0x13fb, 0x13fc}},
    {100104, 100103, true, "Cyan Skillfish", {0}},
    {100301, 100303, true, "Van Gogh", {0x163f, 0x1435}},
    {100303, 100305, true, "Rembrandt", {0x1681, 0x164d}},
    {100306, 100306, true, "Raphael", {0x164e, 0x13c0}},
    {100307, 100306, true, "Mendocino", {0x1506}},
    {110001, 110003, true, "Phoenix", {0x15bf, 0x1900}},
    {110004, 110003, true, "Phoenix 2", {0x15c8, 0x1901}},
    {110500, 110500, true, "Strix Point", {0x150e}},
    {110501, 110501, true, "Strix Halo", {0x1586}},
    {110502, 110502, true, "Krackan", {0x1114}},
    {110503, 110503, true, "Krackan 2", {0x1902}},
    {110504, 110504, true, "APU", {0}},
    {110506, 110504, true, "APU", {0}},
    {110700, 110700, true, "APU", {0}},
    {110701, 110701, true, "APU", {0}},

    {100300, 100300, false, "Navi 21", {0}},
    {100302, 100301, false, "Navi 22", {0}},
    {100304, 100302, false, "Navi 23", {0}},
    {100305, 100304, false, "Navi 24", {0}},
    {110000, 110000, false, "Navi 31", {0x744c, 0x7448, 0x7449, 0x744a, 0x744b, 0x745e}},
    {110003, 110001, false, "Navi 32", {0x747e, 0x7470, 0x7460, 0x7461}},
    {110002, 110002, false, "Navi 33", {0x7480, 0x7483, 0x7489, 0x73f0}},
    {120000, 120000, false, "Navi 44", {0x7590}},
    {120001, 120001, false, "Navi 48", {0x7550, 0x7551}},
};

static bool has_device_id(const struct amd_chip *chip, unsigned device_id) {
    for (size_t i = 0; i < ELEMENTSOF(chip->device_ids) && chip->device_ids[i]; i++)
        if (chip->device_ids[i] == device_id)
            return true;
    return false;
}

const struct amd_chip *amd_chip_find(unsigned core, unsigned target, unsigned device_id) {
    for (const struct amd_chip *chip = chips; chip < chips + ELEMENTSOF(chips); chip++)
        if (core     ? chip->core == core
            : target ? chip->target == target
                     : has_device_id(chip, device_id))
            return chip;
    return NULL;
}

void amd_target_format(unsigned target, char *out, size_t capacity) {
    (void)snprintf(out, capacity, "gfx%u%x%x", target / 10000, target / 100 % 100, target % 100);
}

bool amd_target_is_supported(unsigned target) {
    return (target >= AMD_VERSION(11, 0, 0) && target <= AMD_VERSION(11, 0, 3)) ||
           (target >= AMD_VERSION(11, 5, 0) && target <= AMD_VERSION(11, 5, 2)) ||
           (target >= AMD_VERSION(12, 0, 0) && target <= AMD_VERSION(12, 0, 1));
}
