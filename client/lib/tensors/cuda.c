#include "client/lib/tensors/cuda.h"

#include <dlfcn.h>

#include "common/scope.h"

/* From the driver's API, whose calls return 0 on success. */
enum {
    RESULT_INVALID_VALUE = 1,
    CAPTURE_MODE_RELAXED = 2,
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
    int (*cuThreadExchangeStreamCaptureMode)(int *mode);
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

/* What a thread has changed in order to call the driver, and puts back. */
struct visit {
    const struct cuda *cuda; /* NULL if it could not enter */
    int capture_mode;
};

#define LOAD(name) (driver->name = (__typeof__(driver->name))dlsym(library, #name))
#define CALL(name, ...) check(cuda->driver.name(__VA_ARGS__), #name, error)
#define scoped_visit SCOPED(leave) struct visit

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
            LOAD(cuCtxPopCurrent_v2) && LOAD(cuThreadExchangeStreamCaptureMode) &&
            LOAD(cuStreamCreate) && LOAD(cuStreamDestroy_v2) && LOAD(cuStreamWaitEvent) &&
            LOAD(cuStreamSynchronize) && LOAD(cuEventCreate) && LOAD(cuEventDestroy_v2) &&
            LOAD(cuEventRecord) && LOAD(cuPointerGetAttribute) && LOAD(cuMemcpyDtoHAsync_v2) &&
            LOAD(cuMemHostRegister_v2) && LOAD(cuMemHostUnregister)) ||
           fail(error, ERROR_INVALID, "this program has not loaded a driver for CUDA 11 or later");
}

/* By default, a wait on one of our threads would spoil a graph that the program is capturing. */
static struct visit enter(const struct cuda *cuda, struct error *error)
{
    if (!CALL(cuCtxPushCurrent_v2, cuda->context))
        return (struct visit){0};
    struct visit visit = {cuda, CAPTURE_MODE_RELAXED};
    cuda->driver.cuThreadExchangeStreamCaptureMode(&visit.capture_mode);
    return visit;
}

static void leave(struct visit *visit)
{
    if (!visit->cuda)
        return;
    visit->cuda->driver.cuThreadExchangeStreamCaptureMode(&visit->capture_mode);
    visit->cuda->driver.cuCtxPopCurrent_v2(&(void *){NULL});
}

static bool open_device(struct cuda *cuda, struct error *error)
{
    if (!load(&cuda->driver, error) || !CALL(cuDeviceGet, &cuda->device, (int)cuda->ordinal) ||
        !CALL(cuDevicePrimaryCtxRetain, &cuda->context, cuda->device))
        return false;
    scoped_visit visit = enter(cuda, error);
    return visit.cuda && CALL(cuStreamCreate, &cuda->stream, STREAM_NON_BLOCKING) &&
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
    scoped_visit visit = enter(cuda, error);
    return visit.cuda && CALL(cuEventRecord, cuda->event, stream) &&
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

static bool start_extent(const struct cuda *cuda, struct extent *extent, uint8_t *to,
                         struct error *error)
{
    uint64_t address = (uintptr_t)extent->data;
    unsigned type = 0;
    int result = cuda->driver.cuPointerGetAttribute(&type, ATTRIBUTE_MEMORY_TYPE, address);
    /* Memory that CUDA has never seen is the host's. After any other error, nobody may read it. */
    if (result != RESULT_INVALID_VALUE && !check(result, "cuPointerGetAttribute", error))
        return false;
    if (type != MEMORY_TYPE_DEVICE)
        return true;
    extent->data = NULL;
    return CALL(cuMemcpyDtoHAsync_v2, to, address, extent->bytes, cuda->stream);
}

bool cuda_start(struct cuda *cuda, struct image *image, uint8_t *to, struct error *error)
{
    scoped_visit visit = enter(cuda, error);
    bool started = visit.cuda != NULL;
    for (size_t i = 0; started && i < image->extent_count; to += image->extents[i++].bytes)
        started = image->extents[i].bytes == 0 || start_extent(cuda, &image->extents[i], to, error);
    return started;
}

bool cuda_await(struct cuda *cuda, struct error *error)
{
    scoped_visit visit = enter(cuda, error);
    return visit.cuda && CALL(cuStreamSynchronize, cuda->stream);
}

bool cuda_read(struct cuda *cuda, struct extent from, uint8_t *to, struct error *error)
{
    struct image image = {.extents = &from, .extent_count = 1, .bytes = from.bytes};
    if (!cuda_start(cuda, &image, to, error) || !cuda_await(cuda, error))
        return false;
    image_copy(&image, to, 1);
    return true;
}

bool cuda_pin(struct cuda *cuda, void *memory, uint64_t bytes)
{
    scoped_visit visit = enter(cuda, &(struct error){0});
    return visit.cuda && cuda->driver.cuMemHostRegister_v2(memory, bytes, REGISTER_PORTABLE) == 0;
}

void cuda_unpin(struct cuda *cuda, void *memory)
{
    scoped_visit visit = enter(cuda, &(struct error){0});
    if (visit.cuda)
        cuda->driver.cuMemHostUnregister(memory);
}

static void empty_context(const struct cuda *cuda)
{
    scoped_visit visit = enter(cuda, &(struct error){0});
    if (visit.cuda && cuda->event)
        cuda->driver.cuEventDestroy_v2(cuda->event);
    if (visit.cuda && cuda->stream)
        cuda->driver.cuStreamDestroy_v2(cuda->stream);
}

void cuda_free(struct cuda *cuda)
{
    if (cuda && cuda->context) {
        empty_context(cuda);
        cuda->driver.cuDevicePrimaryCtxRelease_v2(cuda->device);
    }
    free(cuda);
}
