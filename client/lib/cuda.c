#include "client/lib/cuda.h"

#include <dlfcn.h>

#include "proto/scope.h"

/* From the driver's API, whose calls return 0 on success. */
enum {
    STREAM_NON_BLOCKING = 1,
    EVENT_DISABLE_TIMING = 2,
    REGISTER_PORTABLE = 1,
    ATTRIBUTE_MEMORY_TYPE = 2,
    MEMORY_TYPE_DEVICE = 2,
};

struct driver {
    int (*cuDeviceGet)(int *device, int ordinal);
    int (*cuDevicePrimaryCtxRetain)(void **context, int device);
    int (*cuDevicePrimaryCtxRelease_v2)(int device);
    int (*cuCtxPushCurrent_v2)(void *context);
    int (*cuCtxPopCurrent_v2)(void **context);
    int (*cuStreamCreate)(void **stream, unsigned flags);
    int (*cuStreamDestroy_v2)(void *stream);
    int (*cuStreamWaitEvent)(void *stream, void *event, unsigned flags);
    int (*cuStreamSynchronize)(void *stream);
    int (*cuEventCreate)(void **event, unsigned flags);
    int (*cuEventDestroy_v2)(void *event);
    int (*cuEventRecord)(void *event, void *stream);
    int (*cuPointerGetAttribute)(void *value, int attribute, uint64_t address);
    int (*cuMemcpyDtoHAsync_v2)(void *to, uint64_t from, size_t bytes, void *stream);
    int (*cuMemHostRegister_v2)(void *memory, size_t bytes, unsigned flags);
    int (*cuMemHostUnregister)(void *memory);
};

struct cuda {
    struct driver driver;
    int64_t ordinal;
    int device;
    void *context, *stream, *event;
};

#define LOAD(name) (driver->name = (__typeof__(driver->name))dlsym(library, #name))
#define CALL(name, ...) check(cuda->driver.name(__VA_ARGS__), #name, error)
#define scoped_context SCOPED(leave) const struct cuda *

static bool check(int result, const char *name, struct error *error)
{
    return result == 0 ||
           fail(error, ERROR_UNAVAILABLE, "CUDA's %s failed with error %d", name, result);
}

static bool load(struct driver *driver, struct error *error)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    return (library && LOAD(cuDeviceGet) && LOAD(cuDevicePrimaryCtxRetain) &&
            LOAD(cuDevicePrimaryCtxRelease_v2) && LOAD(cuCtxPushCurrent_v2) &&
            LOAD(cuCtxPopCurrent_v2) && LOAD(cuStreamCreate) && LOAD(cuStreamDestroy_v2) &&
            LOAD(cuStreamWaitEvent) && LOAD(cuStreamSynchronize) && LOAD(cuEventCreate) &&
            LOAD(cuEventDestroy_v2) && LOAD(cuEventRecord) && LOAD(cuPointerGetAttribute) &&
            LOAD(cuMemcpyDtoHAsync_v2) && LOAD(cuMemHostRegister_v2) &&
            LOAD(cuMemHostUnregister)) ||
           fail(error, ERROR_INVALID, "this program has not loaded a driver for CUDA 11 or later");
}

/* Gives NULL on failure. */
static const struct cuda *enter(const struct cuda *cuda, struct error *error)
{
    return CALL(cuCtxPushCurrent_v2, cuda->context) ? cuda : NULL;
}

static void leave(const struct cuda **entered)
{
    if (*entered)
        (*entered)->driver.cuCtxPopCurrent_v2(&(void *){NULL});
}

static bool open_device(struct cuda *cuda, struct error *error)
{
    if (!load(&cuda->driver, error) || !CALL(cuDeviceGet, &cuda->device, (int)cuda->ordinal) ||
        !CALL(cuDevicePrimaryCtxRetain, &cuda->context, cuda->device))
        return false;
    scoped_context entered = enter(cuda, error);
    return entered && CALL(cuStreamCreate, &cuda->stream, STREAM_NON_BLOCKING) &&
           CALL(cuEventCreate, &cuda->event, EVENT_DISABLE_TIMING);
}

static struct cuda *new_cuda(int64_t ordinal, struct error *error)
{
    struct cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda) {
        (void)fail_memory(error);
        return NULL;
    }
    cuda->ordinal = ordinal;
    if (open_device(cuda, error))
        return cuda;
    cuda_free(cuda);
    return NULL;
}

static bool wait_for_stream(const struct cuda *cuda, void *stream, struct error *error)
{
    scoped_context entered = enter(cuda, error);
    return entered && CALL(cuEventRecord, cuda->event, stream) &&
           CALL(cuStreamWaitEvent, cuda->stream, cuda->event, 0);
}

bool cuda_follow(struct cuda **cuda, const epochd_cuda_stream *stream, struct error *error)
{
    if (!*cuda && !(*cuda = new_cuda(stream->device, error)))
        return false;
    if ((*cuda)->ordinal != stream->device)
        return fail(
            error, ERROR_INVALID,
            "a worker's snapshots come from one GPU, here %jd; copy those of others to the CPU",
            (intmax_t)(*cuda)->ordinal);
    return wait_for_stream(*cuda, stream->stream, error);
}

bool cuda_start(struct cuda *cuda, struct image *image, uint8_t *to, struct error *error)
{
    scoped_context entered = enter(cuda, error);
    for (size_t i = 0; entered && i < image->extent_count; to += image->extents[i++].bytes) {
        struct extent *extent = &image->extents[i];
        unsigned type = 0;
        /* This fails for memory that CUDA has never seen, which is the host's. */
        cuda->driver.cuPointerGetAttribute(&type, ATTRIBUTE_MEMORY_TYPE, (uintptr_t)extent->data);
        if (type != MEMORY_TYPE_DEVICE || extent->bytes == 0)
            continue;
        if (!CALL(cuMemcpyDtoHAsync_v2, to, (uintptr_t)extent->data, extent->bytes, cuda->stream))
            return false;
        extent->data = NULL;
    }
    return entered != NULL;
}

bool cuda_await(struct cuda *cuda, struct error *error)
{
    scoped_context entered = enter(cuda, error);
    return entered && CALL(cuStreamSynchronize, cuda->stream);
}

void cuda_pin(struct cuda *cuda, struct mapped_slot *slot)
{
    scoped_context entered = slot->is_pinned ? NULL : enter(cuda, &(struct error){0});
    if (entered)
        slot->is_pinned =
            cuda->driver.cuMemHostRegister_v2(slot->memory, slot->bytes, REGISTER_PORTABLE) == 0;
}

void cuda_unpin(struct cuda *cuda, struct mapped_slot *slot)
{
    scoped_context entered = slot->is_pinned ? enter(cuda, &(struct error){0}) : NULL;
    if (entered)
        cuda->driver.cuMemHostUnregister(slot->memory);
}

void cuda_free(struct cuda *cuda)
{
    if (cuda && cuda->event)
        cuda->driver.cuEventDestroy_v2(cuda->event);
    if (cuda && cuda->stream)
        cuda->driver.cuStreamDestroy_v2(cuda->stream);
    if (cuda && cuda->context)
        cuda->driver.cuDevicePrimaryCtxRelease_v2(cuda->device);
    free(cuda);
}
