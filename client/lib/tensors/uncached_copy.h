/* Copying memory that this process will not read again. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* As memcpy(), but past the caches where the processor allows it. */
void uncached_copy(uint8_t *to, const uint8_t *from, size_t size);
