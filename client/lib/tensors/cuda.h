/* Copies from a GPU into a pinned slot, on a stream of our own, by the driver that is loaded. */
#pragma once

#include "client/lib/tensors/safetensors_write.h"

struct cuda;

/* Makes *cuda if need be. Later copies wait for what the program's stream has been given so far. */
bool cuda_follow(struct cuda **cuda, const epochd_cuda_stream *stream, struct error *error);
/* Starts copying the extents that are on a GPU, and takes them out of the image. */
bool cuda_start(struct cuda *cuda, struct image *image, uint8_t *to, struct error *error);
/* Waits for those copies, and for the program's stream. */
bool cuda_await(struct cuda *cuda, struct error *error);
/* Copies from a GPU or from the host, and waits for that. */
bool cuda_read(struct cuda *cuda, struct extent from, uint8_t *to, struct error *error);

/* If this fails, copies to that memory are only slower. */
bool cuda_pin(struct cuda *cuda, void *memory, uint64_t bytes);
void cuda_unpin(struct cuda *cuda, void *memory);
/* Accepts NULL. */
void cuda_free(struct cuda *cuda);
