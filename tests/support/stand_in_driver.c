/* A stand-in for libcuda (CUDA=1) or NVML (CUDA=0). driver.py builds it and defines the macros. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MB (1ULL << 20)

typedef struct {
    const char *name, *uuid;
    unsigned char raw_uuid[16];
    int major, minor, memory_mb, mode, mig;
    int used_mb, pid, reserved_mb, pid_mb, reasons, mhz;
} Gpu;

static Gpu gpus[] = {GPUS {0}};
static const int total = sizeof gpus / sizeof *gpus - 1;

#if CUDA

static int order[16], visible;

int cuInit(unsigned flags) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (INIT_ERROR) return INIT_ERROR;
    visible = 0;
    if (!list)
        for (; visible < total; visible++) order[visible] = visible;
    for (; list && *list >= '0' && *list < '0' + total; list += list[1] ? 2 : 1) order[visible++] = *list - '0';
    return visible ? 0 : 100;
}
int cuDeviceGetCount(int *count) { *count = visible; return 0; }
int cuDeviceGet(int *device, int at) { if (at >= visible) return 101; *device = order[at]; return 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "%s", gpus[device].name); return 0; }
int cuDeviceGetUuid_v2(void *uuid, int device) { memcpy(uuid, gpus[device].raw_uuid, 16); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = gpus[device].memory_mb * MB; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case 20: *value = gpus[device].mode; return 0;
    case 75: *value = gpus[device].major; return 0;
    case 76: *value = gpus[device].minor; return 0;
    }
    return 1;
}

#else

typedef struct { Gpu *gpu; int refuses; } Handle;
static Handle wholes[16], instances[16];

/* For tests: what is in use on a GPU, and by which process. A size of -1 is "not available". */
void stand_in_use(int index, int used_mb, int pid, int pid_mb) {
    gpus[index].used_mb = used_mb;
    gpus[index].pid = pid;
    gpus[index].pid_mb = pid_mb;
}

/* For tests: NVML's bits for why a GPU's clock is down, and that clock. */
void stand_in_throttle(int index, int reasons, int mhz) {
    gpus[index].reasons = reasons;
    gpus[index].mhz = mhz;
}

static int say(char *text, unsigned size, const char *value) { snprintf(text, size, "%s", value); return 0; }

int nvmlInit_v2(void) { return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return say(text, size, DRIVER); }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = total; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned at, Handle **handle) {
    wholes[at] = (Handle){&gpus[at], gpus[at].mig};
    *handle = &wholes[at];
    return 0;
}
int nvmlDeviceGetMaxMigDeviceCount(Handle *h, unsigned *count) { *count = h->gpu->mig ? 7 : 0; return 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(Handle *h, unsigned at, Handle **handle) {
    if (at != 2) return 6;
    *handle = &instances[h->gpu - gpus];
    **handle = (Handle){h->gpu, 0};
    return 0;
}
int nvmlDeviceGetName(Handle *h, char *text, unsigned size) { return say(text, size, h->gpu->name); }
int nvmlDeviceGetUUID(Handle *h, char *text, unsigned size) {
    return say(text, size, h->refuses ? "GPU-00000000-0000-0000-0000-000000000000" : h->gpu->uuid);
}
int nvmlDeviceGetComputeMode(Handle *h, int *mode) { *mode = h->gpu->mode; return 0; }
int nvmlDeviceGetCudaComputeCapability(Handle *h, int *major, int *minor) {
    *major = h->gpu->major;
    *minor = h->gpu->minor;
    return 0;
}
int nvmlDeviceGetMemoryInfo(Handle *h, unsigned long long memory[3]) {
    if (h->refuses) return 4;
    memory[0] = h->gpu->memory_mb * MB;
    memory[2] = (h->gpu->used_mb + h->gpu->reserved_mb) * MB;
    memory[1] = memory[0] - memory[2];
    return 0;
}

#if PROCESS_CALL > 1
typedef struct { unsigned version; unsigned long long total, reserved, free, used; } Memory;

int nvmlDeviceGetMemoryInfo_v2(Handle *h, Memory *memory) {
    if (h->refuses) return 4;
    if (memory->version != (sizeof *memory | 2 << 24)) return 25;
    memory->total = h->gpu->memory_mb * MB;
    memory->reserved = h->gpu->reserved_mb * MB;
    memory->used = h->gpu->used_mb * MB;
    memory->free = memory->total - memory->reserved - memory->used;
    return 0;
}
#define GET_REASONS nvmlDeviceGetCurrentClocksEventReasons
#else
#define GET_REASONS nvmlDeviceGetCurrentClocksThrottleReasons
#endif

static int give(Handle *h, unsigned *number, unsigned value) {
    if (h->gpu->mig) return 3;
    *number = value;
    return 0;
}

int GET_REASONS(Handle *h, unsigned long long *reasons) {
    if (h->gpu->mig) return 3;
    *reasons = h->gpu->reasons;
    return 0;
}
int nvmlDeviceGetClockInfo(Handle *h, int kind, unsigned *mhz) {
    return kind == 1 ? give(h, mhz, h->gpu->mhz ? h->gpu->mhz : 1980) : 2;
}
int nvmlDeviceGetMaxClockInfo(Handle *h, int kind, unsigned *mhz) { return kind == 1 ? give(h, mhz, 1980) : 2; }
int nvmlDeviceGetPowerUsage(Handle *h, unsigned *milliwatts) { return give(h, milliwatts, 70250); }
int nvmlDeviceGetTemperature(Handle *h, int sensor, unsigned *celsius) { return sensor ? 2 : give(h, celsius, 83); }

#if PROCESS_CALL == 1
#define LIST_PROCESSES nvmlDeviceGetComputeRunningProcesses
#elif PROCESS_CALL == 2
#define LIST_PROCESSES nvmlDeviceGetComputeRunningProcesses_v2
#else
#define LIST_PROCESSES nvmlDeviceGetComputeRunningProcesses_v3
#endif

typedef struct {
    unsigned pid;
    unsigned long long used;
#if PROCESS_CALL > 1
    unsigned gpu_instance, compute_instance;
#endif
} Process;

/* Another process comes first, so that a reader with the wrong record size misses the second. */
int LIST_PROCESSES(Handle *h, unsigned *count, Process *processes) {
    unsigned room = *count;
    if (h->refuses) return 4;
    *count = h->gpu->pid ? 2 : 0;
    if (!*count) return 0;
    if (room < 2) return 7;
    processes[0] = (Process){1u << 30, 999 * MB};
    processes[1] = (Process){h->gpu->pid, h->gpu->pid_mb < 0 ? -1ULL : h->gpu->pid_mb * MB};
    return 0;
}

#endif
