#include "common/mapping.h"

#include <stddef.h>
#include <sys/mman.h>

/* Linux has had it since 5.14, and glibc since 2.35. */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

void *mapping_open(int fd, uint64_t bytes, int protection, int sharing)
{
    char *room = mmap(NULL, bytes + HUGE_PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return NULL;
    size_t before = -(uintptr_t)room % HUGE_PAGE_BYTES;
    char *memory = mmap(room + before, bytes, protection, sharing | MAP_FIXED, fd, 0);
    if (memory == MAP_FAILED) {
        munmap(room, bytes + HUGE_PAGE_BYTES);
        return NULL;
    }
    if (before)
        munmap(room, before);
    munmap(memory + bytes, HUGE_PAGE_BYTES - before);
    return memory;
}

void mapping_load(int fd, uint64_t offset, uint64_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ, MAP_SHARED, fd, (off_t)offset);
    if (memory == MAP_FAILED)
        return;
    madvise(memory, bytes, MADV_HUGEPAGE);
    if (madvise(memory, bytes, MADV_POPULATE_READ) < 0)
        madvise(memory, bytes, MADV_WILLNEED);
    munmap(memory, bytes);
}
