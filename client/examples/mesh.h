/* Just enough of a collective library for the example: sums over Unix sockets, through rank 0. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    MESH_MAX_RANKS = 64
};

struct mesh {
    int rank, size;
    int listener;
    int peers[MESH_MAX_RANKS]; /* by rank on rank 0; the others have only peers[0] */
};

/* All ranks must return from mesh_listen() before any calls mesh_connect(). */
bool mesh_listen(struct mesh *mesh, const char *path, int rank, int size);
bool mesh_connect(struct mesh *mesh, const char *path);
/* Adds in the order of the ranks, so that every run rounds alike. */
bool mesh_sum(const struct mesh *mesh, float *values, size_t count);
