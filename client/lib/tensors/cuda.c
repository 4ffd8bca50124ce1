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
struct context_scope {
    const struct cuda *cuda; /* NULL if it could not enter */
    int capture_mode;
};

#define LOAD(name) (driver->name = (__typeof__(driver->name))dlsym(library, #name))
#define CALL(name, ...) check(cuda->driver.name(__VA_ARGS__), #name, error)
#define scoped_context SCOPED(pop_context) struct context_scope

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
static struct context_scope push_context(const struct cuda *cuda, struct error *error)
{
    if (!CALL(cuCtxPushCurrent_v2, cuda->context))
        return (struct context_scope){0};
    struct context_scope scope = {cuda, CAPTURE_MODE_RELAXED};
    cuda->driver.cuThreadExchangeStreamCaptureMode(&scope.capture_mode);
    return scope;
}

static void pop_context(struct context_scope *scope)
{
    if (!scope->cuda)
        return;
    scope->cuda->driver.cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
    scope->cuda->driver.cuCtxPopCurrent_v2(&(void *){NULL});
}

static bool open_device(struct cuda *cuda, struct error *error)
{
    if (!load(&cuda->driver, error) || !CALL(cuDeviceGet, &cuda->device, (int)cuda->ordinal) ||
        !CALL(cuDevicePrimaryCtxRetain, &cuda->context, cuda->device))
        return false;
    scoped_context scope = push_context(cuda, error);
    return scope.cuda && CALL(cuStreamCreate, &cuda->stream, STREAM_NON_BLOCKING) &&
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
    scoped_context scope = push_context(cuda, error);
    return scope.cuda && CALL(cuEventRecord, cuda->event, stream) &&
           CALL(cuStreamWaitEvent, cuda->stream, cuda->event, 0);
}

bool cuda_order_after(struct cuda **cuda, const epochd_cuda_stream *stream, struct error *error)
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
    if (!extent->data || extent->bytes == 0)
        return true;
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

bool cuda_start_copies(struct cuda *cuda, struct safetensors_layout *layout, uint8_t *to,
                       struct error *error)
{
    scoped_context scope = push_context(cuda, error);
    bool started = scope.cuda != NULL;
    for (size_t i = 0; started && i < layout->extent_count; to += layout->extents[i++].bytes)
        started = start_extent(cuda, &layout->extents[i], to, error);
    return started;
}

bool cuda_await_copies(struct cuda *cuda, struct error *error)
{
    scoped_context scope = push_context(cuda, error);
    return scope.cuda && CALL(cuStreamSynchronize, cuda->stream);
}

bool cuda_read(struct cuda *cuda, struct extent from, uint8_t *to, struct error *error)
{
    struct safetensors_layout layout = {.extents = &from, .extent_count = 1, .bytes = from.bytes};
    if (!cuda_start_copies(cuda, &layout, to, error) || !cuda_await_copies(cuda, error))
        return false;
    safetensors_copy(&layout, to, 1);
    return true;
}

static bool register_memory(const struct cuda *cuda, void *memory, uint64_t bytes,
                            struct error *error)
{
    scoped_context scope = push_context(cuda, error);
    return scope.cuda && CALL(cuMemHostRegister_v2, memory, bytes, REGISTER_PORTABLE);
}

struct cuda *cuda_pin(int64_t device, void *memory, uint64_t bytes, struct error *error)
{
    struct cuda *cuda = new_cuda(device, error);
    if (cuda && register_memory(cuda, memory, bytes, error))
        return cuda;
    cuda_free(cuda);
    return NULL;
}

static void unregister_memory(const struct cuda *cuda, void *memory)
{
    scoped_context scope = push_context(cuda, &(struct error){0});
    if (scope.cuda)
        cuda->driver.cuMemHostUnregister(memory);
}

void cuda_unpin(struct cuda *pinner, void *memory)
{
    if (pinner)
        unregister_memory(pinner, memory);
    cuda_free(pinner);
}

static void destroy_stream_and_event(const struct cuda *cuda)
{
    scoped_context scope = push_context(cuda, &(struct error){0});
    if (scope.cuda && cuda->event)
        cuda->driver.cuEventDestroy_v2(cuda->event);
    if (scope.cuda && cuda->stream)
        cuda->driver.cuStreamDestroy_v2(cuda->stream);
}

void cuda_free(struct cuda *cuda)
{
    if (cuda && cuda->context) {
        destroy_stream_and_event(cuda);
        cuda->driver.cuDevicePrimaryCtxRelease_v2(cuda->device);
    }
    free(cuda);
}
