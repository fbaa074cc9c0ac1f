/* The calls of CUDA that must do something for ONNX Runtime to open and run a session. */
#include <stdlib.h>
#include <string.h>

int cudaMalloc(void **memory, size_t size) { return posix_memalign(memory, 256, size); }
int cudaMallocHost(void **memory, size_t size) { return cudaMalloc(memory, size); }
int cudaFree(void *memory) { return free(memory), 0; }
int cudaFreeHost(void *memory) { return cudaFree(memory); }
int cudaMemcpy(void *to, void *from, size_t size) { return memmove(to, from, size), 0; }
int cudaMemcpyAsync(void *to, void *from, size_t size) { return memmove(to, from, size), 0; }
int cudaGetDevice(int *device) { return *device = 0; }
int cudaGetDeviceCount(int *count) { return *count = 1, 0; }
int cudaMemGetInfo(size_t *spare, size_t *all) { return *spare = *all = 1UL << 34, 0; }
int cudaStreamCreateWithFlags(void **stream) { return *stream = malloc(1), 0; }
int cudnnCreate(void **handle) { return *handle = malloc(1), 0; }

/* Every limit of the card is 1,024. They lie after its name and identifiers. */
int cudaGetDeviceProperties(int *properties) {
    for (int place = 0; place < 160; place++) properties[place] = place < 72 ? 0 : 1024;
    return 0;
}
