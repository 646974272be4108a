#include "probe/amd/sensors.h"

#include <limits.h>
#include <math.h>

#include "common/text.h"
#include "probe/sys/sysroot.h"

struct query {
    double values[N_SENSORS];
    char path[PATH_MAX];
};

/* These files can exist and still fail to read, for many reasons. */
static double read_scaled(const char *path, const char *name, double per_unit) {
    char text[32];
    double value;

    if (!path || read_text_in(path, name, text, sizeof(text)) < 0 || parse_double(text, &value) < 0)
        return NAN;
    return value / per_unit;
}

static char *find_hwmon(const char *path) {
    _cleanup_free_ char *parent = text_format("%s/hwmon", path);
    if (!parent)
        return NULL;

    _cleanup_closedir_ DIR *directory = opendir(parent);
    int number = directory_next_number(directory, "hwmon");
    return number < 0 ? NULL : text_format("%s/hwmon%d", parent, number);
}

static void query_run(void *data) {
    const char *path = ((struct query *)data)->path;
    double *values = ((struct query *)data)->values;
    _cleanup_free_ char *hwmon = find_hwmon(path);

    values[SENSOR_LOAD_PERCENT] = read_scaled(path, "gpu_busy_percent", 1);
    values[SENSOR_TEMPERATURE_CELSIUS] = read_scaled(hwmon, "temp1_input", 1e3);
    values[SENSOR_CORE_CLOCK_MHZ] = read_scaled(hwmon, "freq1_input", 1e6);
    values[SENSOR_MEMORY_CLOCK_MHZ] = read_scaled(hwmon, "freq2_input", 1e6);
    values[SENSOR_POWER_WATTS] = read_scaled(hwmon, "power1_average", 1e6);
    if (isnan(values[SENSOR_POWER_WATTS]))
        values[SENSOR_POWER_WATTS] = read_scaled(hwmon, "power1_input", 1e6);
}

void amd_read_sensors(struct background_call **pending, const char *path,
                      double ret[static N_SENSORS]) {
    static const struct background_call_type type = {sizeof(struct query), query_run, NULL};
    struct query query = {0};

    TEXT_COPY(query.path, path);
    sensors_ask(pending, &type, &query, ret);
}
