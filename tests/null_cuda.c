/* A stand-in for NVIDIA's driver, runtime and cuBLAS: one card, whose memory is the host's and whose kernels do nothing.
 *
 * With it the real cuda-bindings and ONNX Runtime's real CUDA provider load, place nodes, bind, capture and replay.
 * It computes nothing. It holds them to the rules of a capture, and counts what they ask for.
 * null_cuda.py adds every other function that the provider imports, as one that succeeds.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901 };
enum { HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2 };

/* Tests read and set these. */
long launches, waits, blocks, captured_host_copies, refuse_capture, largest_block = 1L << 40;

static int capturing, spoiled;
static __thread void *context;

typedef struct { void *target; const void *source; size_t size; } Copy;
typedef struct { int count; Copy copies[256]; } Graph;
static Graph recording;

static int forbidden_in_capture(void) { return capturing ? (spoiled = CAPTURE_UNSUPPORTED) : 0; }
static int handle(void **out) { *out = malloc(1); return 0; }

static int allocate(void **out, size_t size) {
    if (forbidden_in_capture()) return spoiled;
    if ((long)size > largest_block) return OUT_OF_MEMORY;
    *out = memset(aligned_alloc(256, (size + 255) / 256 * 256), 0, size);
    return 0;
}

static int copy(void *target, const void *source, size_t size, int with_host) {
    if (!capturing) return memmove(target, source, size), 0;
    captured_host_copies += with_host; /* a replay would read host memory that has long been reused */
    recording.copies[recording.count++] = (Copy){target, source, size};
    return 0;
}

/* The driver. */
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Stand-in Card"); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { *value = which == 75 ? 8 : which == 76 ? 9 : 1024; return 0; }
int cuDeviceTotalMem_v2(size_t *size, int device) { *size = 8L << 30; return 0; }
int cuDevicePrimaryCtxRetain(void **out, int device) { *out = &recording; return 0; }
int cuCtxSetCurrent(void *given) { context = given; return 0; }
int cuStreamCreate(void **stream, unsigned flags) { return context ? handle(stream) : INVALID_CONTEXT; }
int cuMemAlloc(void **out, size_t size) {
    int status = context ? allocate(out, size) : INVALID_CONTEXT;
    return blocks += !status, status;
}
int cuMemFree(void *block) { return forbidden_in_capture() ?: (free(block), blocks--, 0); }
int cuMemcpyHtoDAsync(void *to, void *from, size_t size, void *stream) { return copy(to, from, size, 1); }
int cuMemcpyDtoHAsync(void *to, void *from, size_t size, void *stream) { return copy(to, from, size, 1); }
int cuMemcpyDtoDAsync(void *to, void *from, size_t size, void *stream) { return copy(to, from, size, 0); }
int cuMemsetD8Async(void *to, unsigned char value, size_t size, void *stream) { return memset(to, value, size), 0; }
int cuStreamSynchronize(void *stream) { return waits++, forbidden_in_capture(); }
int cuStreamIsCapturing(void *stream, int *status) { *status = capturing ? 1 + !!spoiled : 0; return 0; }
int cuStreamBeginCapture(void *stream, int mode) {
    if (forbidden_in_capture()) return spoiled;
    capturing = 1, spoiled = refuse_capture, recording.count = 0;
    return 0;
}
int cuStreamEndCapture(void *stream, Graph **graph) {
    capturing = 0;
    *graph = spoiled ? NULL : memcpy(malloc(sizeof recording), &recording, sizeof recording);
    return spoiled ? CAPTURE_INVALIDATED : 0;
}
int cuGraphInstantiateWithFlags(Graph **out, Graph *graph, unsigned long long flags) {
    *out = memcpy(malloc(sizeof *graph), graph, sizeof *graph);
    return 0;
}
int cuGraphLaunch(Graph *graph, void *stream) {
    for (Copy *c = graph->copies; c < graph->copies + graph->count; c++) memmove(c->target, c->source, c->size);
    return launches++, 0;
}
int cuGraphDestroy(Graph *graph) { return free(graph), 0; }
int cuGraphExecDestroy(Graph *graph) { return free(graph), 0; }

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long flags, int *found) {
    Dl_info self;
    dladdr(cuInit, &self);
    *function = dlsym(dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD), name);
    if (found) *found = !*function;
    return 0;
}

/* The runtime. */
int cudaGetDeviceCount(int *count) { return cuDeviceGetCount(count); }
int cudaGetDevice(int *device) { *device = 0; return 0; }
int cudaDeviceGetAttribute(int *value, int which, int device) { return cuDeviceGetAttribute(value, which, device); }
int cudaDriverGetVersion(int *version) { return cuDriverGetVersion(version); }
int cudaRuntimeGetVersion(int *version) { return cuDriverGetVersion(version); }
int cudaMemGetInfo(size_t *spare, size_t *total) { *spare = *total = 8L << 30; return 0; }
int cudaGetDeviceProperties(int *fields, int device) {
    /* cudaDeviceProp of CUDA 13, counted in ints */
    enum { SHARED_MEMORY = 74, WARP = 77, THREADS = 80, MAJOR = 90, MINOR = 91, PROCESSORS = 96 };
    memset(fields, 0, 4 * (PROCESSORS + 1));
    for (int limit = THREADS; limit < THREADS + 7; limit++) fields[limit] = limit < THREADS + 4 ? 1024 : 65535;
    fields[SHARED_MEMORY] = 49152, fields[WARP] = 32, fields[MAJOR] = 8, fields[MINOR] = 9, fields[PROCESSORS] = 64;
    return 0;
}
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *count) { *count = 1; return 0; }
const char *cudaGetErrorString(int status) { return status == OUT_OF_MEMORY ? "out of memory" : "capture failed"; }
const char *cudaGetErrorName(int status) { return cudaGetErrorString(status); }
int cudaMalloc(void **out, size_t size) { return allocate(out, size); }
int cudaMallocHost(void **out, size_t size) { return allocate(out, size); }
int cudaFree(void *block) { return forbidden_in_capture() ?: (free(block), 0); }
int cudaMemcpyAsync(void *to, void *from, size_t size, int kind) {
    return copy(to, from, size, kind == HOST_TO_DEVICE || kind == DEVICE_TO_HOST);
}
int cudaMemcpy(void *to, void *from, size_t size) { return forbidden_in_capture() ?: copy(to, from, size, 0); }
int cudaDeviceSynchronize(void) { return cuStreamSynchronize(NULL); }
int cudaStreamSynchronize(void *stream) { return cuStreamSynchronize(stream); }
int cudaStreamIsCapturing(void *stream, int *status) { return cuStreamIsCapturing(stream, status); }
int cudaStreamBeginCapture(void *stream, int mode) { return cuStreamBeginCapture(stream, mode); }
int cudaStreamEndCapture(void *stream, Graph **graph) { return cuStreamEndCapture(stream, graph); }
int cudaGraphInstantiate(Graph **out, Graph *graph) { return cuGraphInstantiateWithFlags(out, graph, 0); }
int cudaGraphLaunch(Graph *graph, void *stream) { return cuGraphLaunch(graph, stream); }
int cudaLaunchHostFunc(void *stream, void (*function)(void *), void *data) {
    return capturing ? captured_host_copies++ : (function(data), 0), 0;
}
int cublasCreate_v2(void **out) { return handle(out); }
int cublasLtCreate(void **out) { return handle(out); }
int cudnnCreate(void **out) { return handle(out); }
