/* Whole reads and writes. All return false with errno set. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

bool io_write_all(int fd, const void *data, size_t size);
bool io_write_all_at(int fd, const void *data, size_t size, uint64_t offset);
/* A file that ends too soon gives ENODATA. */
bool io_read_all_at(int fd, void *data, size_t size, uint64_t offset);
