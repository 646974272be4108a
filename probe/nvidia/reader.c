#include "probe/nvidia/reader.h"

#include <math.h>

#include "common/array.h"
#include "common/text.h"
#include "probe/nvidia/identify.h"
#include "probe/nvidia/nvml.h"
#include "probe/sensors.h"
#include "probe/sys/pci.h"
#include "probe/sys/process.h"
#include "probe/sys/sysroot.h"

#define PCI_VENDOR_NVIDIA 0x10de

/* Room for processes that start between asking NVML for the count and for the list. */
#define PROCESSES_SPARE 32
#define TRIES_MAX 3

struct nvidia_reader {
    struct card_reader base;
    struct nvml nvml;
    struct nvml_device *device;
    struct pool_reading vram; /* the last figures; its total is 0 before the first */
    struct background_call *sensor_query;
};

struct sensor_query {
    double values[N_SENSORS];
    struct nvml nvml; /* opened once more, so that it is not shut down under a call that hangs */
    struct nvml_device *device;
};

static struct nvidia_reader *nvidia_reader(struct card_reader *base) {
    return CONTAINER_OF(base, struct nvidia_reader, base);
}

static void nvidia_reader_done(struct card_reader *base) {
    background_call_free(nvidia_reader(base)->sensor_query);
    nvml_close(&nvidia_reader(base)->nvml);
}

static int open_device(struct nvidia_reader *reader, struct error *error) {
    struct nvml *nvml = &reader->nvml;

    if (nvml->handle)
        return 0;
    int r = nvml_open(nvml, &reader->base.probe.sysroot, error);
    if (r < 0)
        return r;
    return nvml_check(nvml,
                      nvml->nvmlDeviceGetHandleByUUID(reader->base.card.uuid, &reader->device),
                      "find the card", error);
}

static int read_memory(struct nvidia_reader *reader, struct error *error) {
    struct nvml_memory memory;

    int r = nvml_read_memory(&reader->nvml, reader->device, &memory, error);
    /* No job can use what the driver reserves. Leave it out, so that total less used is free. */
    if (r >= 0)
        reader->vram =
            (struct pool_reading){saturating_sub(memory.total, memory.reserved), memory.used};
    return r;
}

/* In a container, NVML may give the host's PIDs, which here name unrelated processes or none.
 * Returns 1 if the process has the driver open, 0 if not, and -EACCES if it cannot be read. */
static int has_driver_open(const struct sysroot *sysroot, pid_t pid) {
    const char *path = SYSROOT_PATH(sysroot, "/proc/%d/fd", pid);

    _cleanup_closedir_ DIR *directory = opendir(path);
    if (!directory)
        return -EACCES;

    for (const struct dirent *entry; (entry = readdir(directory));) {
        char name[NAME_MAX + 1];

        int r = read_link_name_in(path, entry->d_name, name, sizeof(name));
        if (r == -EACCES)
            return r;
        if (r >= 0 && strstr(name, "nvidia"))
            return 1;
    }
    return 0;
}

/* A process that both computes and draws is on both lists, with its whole use each time. */
static int add_process(const struct sysroot *sysroot, const struct nvml_process *listed,
                       struct reading *reading) {
    struct process_stat stat;

    for (size_t i = 0; i < reading->n_processes; i++)
        if (reading->processes[i].id.pid == (pid_t)listed->pid)
            return 0;
    if (process_stat_read((pid_t)listed->pid, &stat) < 0 || stat.exited ||
        has_driver_open(sysroot, stat.id.pid) == 0)
        return 0;

    int index = reading_add_process(reading, &stat);
    if (index < 0)
        return index;
    reading->processes[index].has_context = true;
    if (listed->used_bytes == BYTES_UNKNOWN) {
        reading->processes[index].unobserved = true;
        return 0;
    }

    _cleanup_free_ size_t *holders = malloc(sizeof(*holders));
    if (!holders)
        return -ENOMEM;
    holders[0] = (size_t)index;
    return ARRAY_APPEND(reading->clients, reading->n_clients,
                        (struct gpu_client){
                            .id = stat.id.start_ticks << 32 | listed->pid,
                            .memory.resident_bytes[POOL_VRAM] = listed->used_bytes,
                            .holders = TAKE_PTR(holders),
                            .n_holders = 1,
                        });
}

static int read_processes(const struct nvidia_reader *reader, nvml_process_lister *list,
                          struct reading *reading, struct error *error) {
    _cleanup_free_ struct nvml_process *processes = NULL;
    int result = NVML_ERROR_INSUFFICIENT_SIZE;
    unsigned count = 0;
    size_t capacity = 0;

    for (int tries = 0; result == NVML_ERROR_INSUFFICIENT_SIZE && tries < TRIES_MAX; tries++) {
        count += PROCESSES_SPARE;
        if (ARRAY_RESERVE(processes, capacity, count) < 0)
            return error_oom(error);
        result = list(reader->device, &count, processes);
    }
    /* Some drivers and sandboxes keep no list. The counter still shows a release. */
    if (result == NVML_ERROR_NOT_SUPPORTED || result == NVML_ERROR_NO_PERMISSION)
        return 0;
    if (result != NVML_SUCCESS)
        return nvml_check(&reader->nvml, result, "list the card's processes", error);

    for (unsigned i = 0; i < count; i++)
        if (add_process(&reader->base.probe.sysroot, &processes[i], reading) < 0)
            return error_oom(error);
    return 0;
}

static void sensor_query_done(void *data) {
    nvml_close(&((struct sensor_query *)data)->nvml);
}

static void sensor_query_run(void *data) {
    struct sensor_query *query = data;
    const struct nvml *nvml = &query->nvml;
    struct nvml_device *device = query->device;
    struct nvml_utilization use;
    double *sensors = query->values;
    unsigned value;

    sensors[SENSOR_LOAD_PERCENT] =
        nvml->nvmlDeviceGetUtilizationRates(device, &use) ? NAN : (double)use.gpu;
    sensors[SENSOR_TEMPERATURE_CELSIUS] =
        nvml->nvmlDeviceGetTemperature(device, NVML_TEMPERATURE_GPU, &value) ? NAN : (double)value;
    sensors[SENSOR_POWER_WATTS] = nvml->nvmlDeviceGetPowerUsage(device, &value) ? NAN : value / 1e3;
    sensors[SENSOR_CORE_CLOCK_MHZ] =
        nvml->nvmlDeviceGetClockInfo(device, NVML_CLOCK_SM, &value) ? NAN : (double)value;
    sensors[SENSOR_MEMORY_CLOCK_MHZ] =
        nvml->nvmlDeviceGetClockInfo(device, NVML_CLOCK_MEM, &value) ? NAN : (double)value;
    sensor_query_done(query); /* a late answer may lie uncollected for long */
}

static bool nvidia_read_sensors(struct card_reader *base) {
    static const struct background_call_type type = {sizeof(struct sensor_query), sensor_query_run,
                                                     sensor_query_done};
    struct nvidia_reader *reader = nvidia_reader(base);
    struct sensor_query query = {.device = reader->device};
    struct error error;

    if (nvml_open(&query.nvml, &base->probe.sysroot, &error) < 0)
        return false;
    sensors_ask(&reader->sensor_query, &type, &query, base->sensors);
    return true;
}

static int read_awake(struct nvidia_reader *reader, struct reading *reading, struct error *error) {
    const struct nvml *nvml = &reader->nvml;

    int r = open_device(reader, error);
    if (r >= 0)
        r = read_memory(reader, error);
    uint64_t before_bytes = reader->vram.used_bytes;
    if (r >= 0)
        r = read_processes(reader, nvml->nvmlDeviceGetComputeRunningProcesses_v2, reading, error);
    if (r >= 0)
        r = read_processes(reader, nvml->nvmlDeviceGetGraphicsRunningProcesses_v2, reading, error);
    if (r >= 0)
        r = read_memory(reader, error);
    reading->stable = reader->vram.used_bytes == before_bytes;
    return r;
}

static int nvidia_read(struct card_reader *base, _unused_ const struct read_request *request,
                       struct reading *reading, struct error *error) {
    struct nvidia_reader *reader = nvidia_reader(base);

    /* Any NVML call would wake a suspended card. It sleeps only when it has no work, so its last
     * figures still hold. */
    reading->suspended = reader->vram.total_bytes > 0 &&
                         pci_is_suspended(SYSROOT_PATH(
                             &base->probe.sysroot, "/sys/bus/pci/devices/%s", base->card.address));
    reading->stable = reading->searched = true;

    int r = reading->suspended ? 0 : read_awake(reader, reading, error);
    /* After a driver is reloaded, only a fresh start gives handles that work. */
    if (r < 0)
        nvml_close(&reader->nvml);
    reading->pools[POOL_VRAM] = reader->vram;
    return r;
}

const struct vendor_ops nvidia_ops = {
    .pci_vendor_id = PCI_VENDOR_NVIDIA,
    .driver = NVIDIA_DRIVER,
    .identify = nvidia_identify,
    .reader_size = sizeof(struct nvidia_reader),
    .reader_done = nvidia_reader_done,
    .read = nvidia_read,
    .read_sensors = nvidia_read_sensors,
};
