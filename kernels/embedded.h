/* The GPU code that the build put into the program. scripts/embed-kernels writes the definitions.
 */
#pragma once

/* What the driver compiles for an NVIDIA GPU that has no image of its own, and the oldest such. */
#define EMBEDDED_PTX_TARGET "compute_80"
#define EMBEDDED_PTX_CAPABILITY 80

/* One .hip file, compiled for one target. */
struct embedded_image {
    const char *target; /* "gfx1151", "sm_90" */
    const void *data;   /* ELF, or terminated PTX text */
};

/* A NULL target ends it. */
extern const struct embedded_image embedded_images[];

/* The targets, between spaces. Empty in a build without them. */
extern const char embedded_amd_targets[], embedded_nvidia_targets[];
