/* What /proc/PID/fdinfo/FD says of an amdgpu client, in the format of any kernel since 5.14. */
#pragma once

#include "probe/card.h"
#include "probe/reading.h"

/* More than any card or host holds. Below it, no sum over clients can overflow. */
#define FDINFO_BYTES_MAX (256 * TIB)

struct fdinfo {
    char address[PCI_ADDRESS_SIZE];
    uint64_t client_id; /* before Linux 5.19, the PASID */
    bool has_id;
    bool has_memory; /* a read that was interrupted prints none */
    struct client_memory memory;
};

/* False if the text is not an amdgpu client's. */
bool fdinfo_parse(const char *text, struct fdinfo *ret);
