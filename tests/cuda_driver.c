/*
 * Stands in for libcuda.so.1, for want of a GPU. Its device memory cannot be read but through it,
 * and a copy or a write is made only when its stream is awaited. It aborts when it is used wrongly.
 */
#include <assert.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter) */

enum {
    DEVICE_BYTES = 16 << 20,
    MOST_COPIES = 16,
};

static char contents[DEVICE_BYTES];
static char *device;
static _Thread_local int contexts, capture_mode;
static _Atomic int retained, pinned, pin_failure;
static int waits_for_event, failure, pointer_failure;
static struct {
    void *to;
    size_t offset, bytes;
} copies[MOST_COPIES];
static size_t copy_count;
/* What the program's stream has yet to fill with ones. */
static struct {
    char *memory;
    size_t bytes;
    unsigned type;
} being_written;

/* For the test. */
void *mock_upload(const void *data, size_t bytes)
{
    memcpy(contents, data, bytes);
    return device = mmap(NULL, DEVICE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

void mock_write_later(void *memory, size_t bytes, unsigned type)
{
    being_written.memory = memory;
    being_written.bytes = bytes;
    being_written.type = type;
}

int mock_pinned(void)
{
    return pinned;
}

void mock_fail(int error)
{
    failure = error;
}

void mock_fail_pointers(int error)
{
    pointer_failure = error;
}

void mock_fail_pins(int error)
{
    pin_failure = error;
}

/* clang-format off */
int cuDeviceGet(int *found, int ordinal) { return *found = ordinal; }
int cuDevicePrimaryCtxRetain(void **context, int ordinal) { *context = contents; retained++; return 0; }
int cuDevicePrimaryCtxRelease_v2(int ordinal) { assert(--retained > 0 || !pinned); return 0; }
int cuCtxPushCurrent_v2(void *context) { contexts++; return 0; }
int cuCtxPopCurrent_v2(void **context) { assert(!capture_mode); return --contexts; }
int cuStreamCreate(void **stream, unsigned flags) { *stream = copies; return !contexts; }
int cuStreamDestroy_v2(void *stream) { assert(contexts); return 0; }
int cuStreamWaitEvent(void *stream, void *event, unsigned flags) { waits_for_event = 1; return 0; }
int cuEventCreate(void **event, unsigned flags) { *event = &failure; return !contexts; }
int cuEventDestroy_v2(void *event) { return 0; }
int cuEventRecord(void *event, void *stream) { waits_for_event = 0; return stream == (void *)copies; }
int cuMemHostUnregister(void *memory) { pinned--; return !contexts; }
/* clang-format on */

int cuThreadExchangeStreamCaptureMode(int *mode)
{
    int previous = capture_mode;
    capture_mode = *mode;
    *mode = previous;
    return 0;
}

int cuMemHostRegister_v2(void *memory, size_t bytes, unsigned flags)
{
    /* It is slow, so the program's own thread must not wait for it. And it needs to write. */
    assert(contexts && gettid() != getpid());
    assert(madvise(memory, bytes, MADV_POPULATE_WRITE) == 0);
    pinned += !pin_failure;
    return pin_failure;
}

int cuPointerGetAttribute(unsigned *type, int attribute, uint64_t address)
{
    if (address - (uintptr_t)being_written.memory < being_written.bytes) {
        *type = being_written.type;
        return 0;
    }
    if (address - (uintptr_t)device >= DEVICE_BYTES)
        return 1;
    if (pointer_failure)
        return pointer_failure;
    *type = 2;
    return 0;
}

int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t bytes, void *stream)
{
    assert(contexts && waits_for_event && copy_count < MOST_COPIES);
    copies[copy_count].to = to;
    copies[copy_count].offset = from - (uintptr_t)device;
    copies[copy_count++].bytes = bytes;
    return 0;
}

int cuStreamSynchronize(void *stream)
{
    /* In any mode but the relaxed one, this would spoil a capture on another thread. */
    assert(contexts && capture_mode == 2);
    if (waits_for_event && being_written.bytes)
        memset(being_written.memory, 1, being_written.bytes);
    being_written.bytes = 0;
    while (copy_count > 0) {
        copy_count--;
        memcpy(copies[copy_count].to, contents + copies[copy_count].offset,
               copies[copy_count].bytes);
    }
    return failure;
}
/* NOLINTEND(misc-unused-parameters,readability-non-const-parameter) */
