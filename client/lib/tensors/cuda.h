/* Copies from a GPU into a pinned slot, on a stream of our own, by the driver that is loaded. */
#pragma once

#include "client/lib/tensors/safetensors_write.h"

struct cuda;

/*
 * Later copies wait for what the program's stream has been given so far. Makes *cuda if it is NULL;
 * the caller frees that with cuda_free().
 */
bool cuda_order_after(struct cuda **cuda, const epochd_cuda_stream *stream, struct error *error);
/* Starts copying the extents that are on a GPU, and takes them out of the layout. */
bool cuda_start_copies(struct cuda *cuda, struct safetensors_layout *layout, uint8_t *to,
                       struct error *error);
/* Waits for those copies, and for the program's stream. */
bool cuda_await_copies(struct cuda *cuda, struct error *error);
/* Copies from a GPU or from the host, and waits for that. */
bool cuda_read(struct cuda *cuda, struct extent from, uint8_t *to, struct error *error);

/* For all GPUs. Gives what holds that one's context until cuda_unpin(), which accepts NULL. */
struct cuda *cuda_pin(int64_t device, void *memory, uint64_t bytes, struct error *error);
void cuda_unpin(struct cuda *pinner, void *memory);
/* Accepts NULL. */
void cuda_free(struct cuda *cuda);
