#include "client/cli/formats/input.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "client/lib/base/files.h"
#include "common/io.h"

struct input input_open(const char *directory, const char *name)
{
    char path[PATH_MAX];
    struct stat status;
    if (!files_join(path, directory, name) || stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return (struct input){.fd = -1};
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return (struct input){fd, fd < 0 ? 0 : (uint64_t)status.st_size};
}

void input_close(struct input *input)
{
    scope_close(&input->fd);
}

static bool is_in_bounds(const struct input *input, uint64_t offset, uint64_t size)
{
    return input->fd >= 0 && offset <= input->size && size <= input->size - offset;
}

bool input_read(const struct input *input, uint64_t offset, void *to, size_t size)
{
    return is_in_bounds(input, offset, size) && io_read_all_at(input->fd, to, size, offset);
}

void *input_load(const struct input *input, uint64_t offset, uint64_t size)
{
    bool fits = is_in_bounds(input, offset, size) && size <= LIMIT_INSPECTED_BYTES;
    char *bytes = fits ? calloc(size + 1, 1) : NULL;
    if (bytes && input_read(input, offset, bytes, size))
        return bytes;
    free(bytes);
    return NULL;
}

bool input_has_magic(const struct input *input, uint64_t offset, const char *magic)
{
    scoped_memory char *found = input_load(input, offset, strlen(magic));
    return found && strcmp(found, magic) == 0;
}

uint64_t input_number(const struct input *input, uint64_t offset, size_t size)
{
    uint8_t bytes[sizeof(uint64_t)];
    bool is_read = size <= sizeof bytes && input_read(input, offset, bytes, size);
    return is_read ? input_decode(bytes, size) : 0;
}

uint64_t input_decode(const uint8_t *bytes, size_t size)
{
    uint64_t number = 0;
    while (size > 0)
        number = number << 8 | bytes[--size];
    return number;
}
