/* KFD, the compute half of amdgpu: the order in which HIP sees cards, and who has it open. */
#pragma once

#include "probe/card.h"
#include "probe/sys/sysroot.h"

struct kfd_node {
    char address[PCI_ADDRESS_SIZE]; /* empty if the node does not say */
    int render_minor;               /* or -1 */
    unsigned target;                /* gfx_target_version, or 0 */
    uint32_t gpu_id;
    uint64_t bank_bytes;
};

/* Fills what a node's "properties" give. False for a CPU's node. */
bool kfd_node_parse(const char *properties, struct kfd_node *ret);

/* The GPU nodes in HIP's order, for free(). None without KFD. Returns how many further nodes could
 * not be read: a device cgroup denies those of the cards that a container was not given. */
int kfd_list_nodes(const struct sysroot *sysroot, struct kfd_node **ret, size_t *ret_count);

struct kfd_process {
    pid_t pid;      /* the entry can outlive its process */
    uint64_t bytes; /* what hipMalloc gave it on this card; overlaps fdinfo */
};

/* The processes that may use the card, for free(). Every user's are listed. */
int kfd_list_processes(const struct sysroot *sysroot, uint32_t gpu_id, struct kfd_process **ret,
                       size_t *ret_count);
