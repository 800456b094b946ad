/* Stands in for libcuda with one card. It has only the functions of a driver from 2012, and with
   -DANCIENT not even those. MOCK_INIT sets what cuInit returns; MOCK_WRONG spoils the result;
   MOCK_SM sets the card's capability, and MOCK_CUDA the driver's CUDA version. MOCK_FAST adds a faster
   card, later on the bus; the two then follow CUDA_DEVICE_ORDER and CUDA_VISIBLE_DEVICES. */
#include <stdlib.h>
#include <string.h>

static unsigned memory[1024];

static int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
static const char *visible(void) { return getenv("CUDA_VISIBLE_DEVICES") ?: "0,1"; }

int cuInit(unsigned flags) { return setting("MOCK_INIT", 0); }
int cuDriverGetVersion(int *version) { *version = setting("MOCK_CUDA", 11040); return 0; }
int cuDeviceGetCount(int *count) { *count = getenv("MOCK_FAST") ? (strlen(visible()) + 1) / 2 : 1; return 0; }
int cuDeviceGet(int *device, int index) {
    int fastest_first = !getenv("CUDA_DEVICE_ORDER") || strcmp(getenv("CUDA_DEVICE_ORDER"), "PCI_BUS_ID");
    *device = getenv("MOCK_FAST") ? (visible()[2 * index] - '0') ^ fastest_first : 0;
    return 0;
}
int cuDeviceGetName(char *name, int size, int device) { strncpy(name, "Tesla K20c", size); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
    *value = which == 75 ? setting("MOCK_SM", 35) / 10 : setting("MOCK_SM", 35) % 10;
    return 0;
}

#ifndef ANCIENT
int cuDeviceGetPCIBusId(char *id, int size, int device) { strncpy(id, device ? "0000:0B:00.0" : "0000:0A:00.0", size); return 0; }
int cuCtxCreate_v2(void **context, unsigned flags, int device) { *context = memory; return 0; }
int cuCtxDestroy_v2(void *context) { return 0; }
int cuModuleLoadData(void **module, const char *ptx) {
    return strstr(ptx, setting("MOCK_SM", 35) < 50 ? ".target sm_20" : ".target sm_50") ? 0 : 218;
}
int cuModuleGetFunction(void **function, void *module, const char *name) { return 0; }
int cuMemAlloc_v2(unsigned **address, size_t size) { *address = memory; return 0; }
int cuMemcpyDtoH_v2(void *to, unsigned *from, size_t size) { memcpy(to, from, size); return 0; }

int cuLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned threads, unsigned y,
                   unsigned z, unsigned shared, void *stream, unsigned ***parameters, void **extra) {
    for (unsigned i = 0; i < threads; i++)
        (*parameters[0])[i] = getenv("MOCK_WRONG") ? i : i * i;
    return 0;
}
#endif
