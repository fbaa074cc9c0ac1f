/* NVIDIA's driver without a card, as far as cuda-core needs it to launch a kernel.
 *
 * Memory is the host's, and a kernel is a function for the CPU that is called once for each thread.
 * As on a card, a stream's work is not done until someone waits for it, new memory holds rubbish,
 * most calls need a current context, and none works in a forked process.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3, NO_CONTEXT = 201, NOT_SUPPORTED = 801 };
enum { MOST_PARAMETERS = 8, HAS_MEMORY_POOLS = 115 };

typedef void (*Body)(int block, int size, int thread, ...);
typedef struct { Body body; int n_parameters; } Kernel;
typedef struct Job {
    struct Job *next;
    void *stream, *to, *from;
    size_t size;
    Kernel *kernel;
    unsigned grid, block;
    uint64_t parameters[MOST_PARAMETERS];
} Job;
typedef struct { unsigned grid[3], block[3], shared_bytes; void *stream; } Launch;

Body (*body_of)(const char *ptx); /* The test sets this. */
int started_in, n_launches, n_pinned;

static __thread void *current;
static Job *queue;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int usable(void) { return started_in != getpid() ? NOT_INITIALIZED : current ? 0 : NO_CONTEXT; }
static int handle(void **made) { return *made = malloc(1), 0; }

static int enqueue(Job job) {
    if (usable()) return usable();
    pthread_mutex_lock(&lock);
    Job **last = &queue;
    while (*last) last = &(*last)->next;
    *last = memcpy(malloc(sizeof job), &job, sizeof job);
    return pthread_mutex_unlock(&lock);
}

static void perform(Job *job) {
    uint64_t *p = job->parameters;
    if (job->size) memcpy(job->to, job->from, job->size);
    for (unsigned block = 0; block < job->grid; block++)
        for (unsigned thread = 0; thread < job->block; thread++)
            job->kernel->body(block, job->block, thread, p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7]);
}

/* Do the work of one stream, or of all. */
static int drain(void *stream) {
    pthread_mutex_lock(&lock);
    for (Job **next = &queue, *job; (job = *next);)
        if (stream && job->stream != stream) next = &job->next;
        else perform(job), *next = job->next, free(job);
    return pthread_mutex_unlock(&lock);
}

static int allocate(void **memory, size_t size) {
    if (usable() || !size) return usable() ?: INVALID_VALUE;
    return posix_memalign(memory, 256, size) ?: (memset(*memory, 0xEE, size), 0);
}

int cuInit(void) { return (started_in = started_in ?: getpid()) == getpid() ? 0 : NOT_INITIALIZED; }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuGetErrorName(int error, char **name) { return *name = "CUDA_ERROR_EMULATED", 0; }
int cuGetErrorString(int error, char **text) { return *text = "the emulator refused a call", 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGet(int *device) { return *device = 0; }
int cuDeviceGetName(char *name) { return strcpy(name, "an emulated card"), 0; }
int cuDeviceGetAttribute(int *value, int which) { return *value = which == HAS_MEMORY_POOLS, 0; }
int cuDeviceGetMemPool(void **pool) { return handle(pool); }
int cuDevicePrimaryCtxRetain(void **context) { return *context = &queue, cuInit(); }
int cuDevicePrimaryCtxRelease(void) { return 0; }
int cuCtxGetCurrent(void **context) { return *context = current, 0; }
int cuCtxSetCurrent(void *context) { return current = context, 0; }
int cuCtxGetDevice(int *device) { return *device = 0, usable(); }
int cuCtxGetStreamPriorityRange(int *least, int *most) { return *least = *most = 0; }
int cuCtxSynchronize(void) { return usable() ?: drain(NULL); }
int cuStreamCreateWithPriority(void **stream) { return usable() ?: handle(stream); }
int cuStreamGetCtx(void *stream, void **context) { return *context = &queue, 0; }
int cuStreamIsCapturing(void *stream, int *status) { return *status = 0; }
int cuStreamSynchronize(void *stream) { return drain(stream); }
int cuStreamDestroy(void *stream) { return drain(stream); }
int cuMemPoolGetAttribute(void *pool, int which, uint64_t *value) { return *value = 1, 0; }
int cuMemAllocFromPoolAsync(void **memory, size_t size) { return allocate(memory, size); }
int cuMemAllocHost(void **memory, size_t size) { return n_pinned++, allocate(memory, size); }
int cuMemFreeAsync(void *memory) { return drain(NULL), free(memory), 0; }
int cuMemFreeHost(void *memory) { return cuMemFreeAsync(memory); }
int cuLibraryUnload(void) { return 0; }
int cuThreadExchangeStreamCaptureMode(void) { return 0; }

int cuMemcpyAsync(void *to, void *from, size_t size, void *stream) {
    return enqueue((Job){.stream = stream, .to = to, .from = from, .size = size});
}

int cuLibraryLoadData(Kernel **library, const char *ptx) {
    *library = calloc(1, sizeof(Kernel));
    for (const char *at = ptx; (at = strstr(at, ".param .u64")); at++) (*library)->n_parameters++;
    return ((*library)->body = body_of(ptx)) ? 0 : INVALID_VALUE;
}

int cuLibraryGetKernel(Kernel **kernel, Kernel *library, const char *name) {
    return *kernel = library, strcmp(name, "score") ? INVALID_VALUE : 0;
}

int cuLaunchKernelEx(Launch *launch, Kernel *kernel, uint64_t **parameters) {
    Job job = {.stream = launch->stream, .kernel = kernel, .grid = *launch->grid, .block = *launch->block};
    if (!job.grid || job.block > 1024) return INVALID_VALUE;
    for (int place = 0; place < kernel->n_parameters; place++) job.parameters[place] = *parameters[place];
    return n_launches++, enqueue(job);
}

static int unsupported(void) { return NOT_SUPPORTED; }

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *found) {
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name) ?: unsupported;
    return found ? *found = 0 : 0;
}
