/*
 * memcpy() decides call by call whether to bypass the caches, so a gigabyte in tensors of a few
 * megabytes takes its slow way, which reads each line before overwriting it. And its fast way is
 * four times slower on AMD Zen when the target lies just past the source within a page, as it does
 * behind a short header. docs/performance.md has the measurements.
 */
#include "client/lib/tensors/uncached_copy.h"

#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>

enum {
    LINE_BYTES = 64,
    PREFETCH_BYTES = 1024,
};

static void stream_line(__m128i *to, const __m128i_u *from)
{
    __m128i a = _mm_loadu_si128(from);
    __m128i b = _mm_loadu_si128(from + 1);
    __m128i c = _mm_loadu_si128(from + 2);
    __m128i d = _mm_loadu_si128(from + 3);
    _mm_stream_si128(to, a);
    _mm_stream_si128(to + 1, b);
    _mm_stream_si128(to + 2, c);
    _mm_stream_si128(to + 3, d);
}

void uncached_copy(uint8_t *to, const uint8_t *from, size_t size)
{
    size_t done = 0;
    if (size > PREFETCH_BYTES) {
        done = -(uintptr_t)to % LINE_BYTES;
        memcpy(to, from, done);
        for (; done + PREFETCH_BYTES < size; done += LINE_BYTES) {
            __builtin_prefetch(from + done + PREFETCH_BYTES);
            stream_line((__m128i *)(to + done), (const __m128i_u *)(from + done));
        }
        /* Streaming stores are not ordered with the message that hands them over. */
        _mm_sfence();
    }
    memcpy(to + done, from + done, size - done);
}
#else
void uncached_copy(uint8_t *to, const uint8_t *from, size_t size)
{
    memcpy(to, from, size);
}
#endif
