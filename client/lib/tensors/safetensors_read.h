/* Reading a safetensors file. It may be one that a program wrote itself, so nothing is assumed. */
#pragma once

#include "client/lib/base/api.h"
#include "client/lib/tensors/resident.h"

/* The caller closes it. With a NULL path, a set of no tensors. */
epochd_tensors *safetensors_open(const char *path, struct error *error);
/* The same from memory. Succeeds with NULL in *tensors if that has been released. */
bool safetensors_open_resident(struct resident *resident, epochd_tensors **tensors,
                               struct error *error);
/* The same from a mapping, which it takes over even on failure. Their `data` points into that. */
epochd_tensors *safetensors_open_mapping(void *mapping, uint64_t bytes, struct error *error);
/* Accepts NULL. */
void safetensors_close(epochd_tensors *tensors);

/* All but a rank's opaque state. They last until the file is closed. */
const epochd_tensor *safetensors_list(const epochd_tensors *tensors, size_t *count);
/* NULL if there is none. */
const epochd_tensor *safetensors_find(const epochd_tensors *tensors, const char *name);
/* Whether all of `into` are there, with the same types and shapes. */
bool safetensors_match(const epochd_tensors *tensors, const epochd_tensor *into, size_t count,
                       struct error *error);
/* Only after safetensors_match(). */
bool safetensors_read(const epochd_tensors *tensors, const epochd_tensor *into, size_t count,
                      struct error *error);
