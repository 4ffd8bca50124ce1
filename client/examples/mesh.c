#include "mesh.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static bool make_address(struct sockaddr_un *address, const char *path)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    errno = ENAMETOOLONG;
    return (size_t)snprintf(address->sun_path, sizeof address->sun_path, "%s", path) <
           sizeof address->sun_path;
}

static bool send_all(int fd, const void *data, size_t size)
{
    return send(fd, data, size, MSG_NOSIGNAL) == (ssize_t)size;
}

static bool receive_all(int fd, void *data, size_t size)
{
    errno = ECONNRESET;
    return recv(fd, data, size, MSG_WAITALL) == (ssize_t)size;
}

bool mesh_listen(struct mesh *mesh, const char *path, int rank, int size)
{
    *mesh = (struct mesh){.rank = rank, .size = size};
    errno = ERANGE;
    if (rank != 0 || size > MESH_MAX_RANKS)
        return size <= MESH_MAX_RANKS;
    struct sockaddr_un address;
    unlink(path);
    mesh->listener = socket(AF_UNIX, SOCK_STREAM, 0);
    return mesh->listener >= 0 && make_address(&address, path) &&
           bind(mesh->listener, (struct sockaddr *)&address, sizeof address) == 0 &&
           listen(mesh->listener, size) == 0;
}

bool mesh_connect(struct mesh *mesh, const char *path)
{
    if (mesh->rank != 0) {
        struct sockaddr_un address;
        mesh->peers[0] = socket(AF_UNIX, SOCK_STREAM, 0);
        return mesh->peers[0] >= 0 && make_address(&address, path) &&
               connect(mesh->peers[0], (struct sockaddr *)&address, sizeof address) == 0 &&
               send_all(mesh->peers[0], &mesh->rank, sizeof mesh->rank);
    }
    for (int joined = 1; joined < mesh->size; joined++) {
        int fd = accept(mesh->listener, NULL, NULL);
        int rank;
        if (fd < 0 || !receive_all(fd, &rank, sizeof rank) || rank < 1 || rank >= mesh->size)
            return false;
        mesh->peers[rank] = fd;
    }
    return unlink(path) == 0;
}

bool mesh_sum(const struct mesh *mesh, float *values, size_t count)
{
    size_t size = count * sizeof *values;
    if (mesh->rank != 0)
        return send_all(mesh->peers[0], values, size) && receive_all(mesh->peers[0], values, size);

    float *theirs = malloc(size);
    bool reached = theirs != NULL;
    for (int rank = 1; reached && rank < mesh->size; rank++) {
        reached = receive_all(mesh->peers[rank], theirs, size);
        for (size_t i = 0; reached && i < count; i++)
            values[i] += theirs[i];
    }
    free(theirs);
    for (int rank = 1; reached && rank < mesh->size; rank++)
        reached = send_all(mesh->peers[rank], values, size);
    return reached;
}
