// An OpenCL library that passes calls on to the real one, with the fault that CLFLOW_TEST_FAULT names.
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef void *handle;

enum { DEVICE_NOT_AVAILABLE = -2, COMPILER_NOT_AVAILABLE = -3, INVALID_KERNEL = -48 };
enum { PLATFORM_NAME = 0x902, DEVICE_AVAILABLE = 0x1027, PROGRAM_DEVICES = 0x1163, PROGRAM_BINARY_SIZES = 0x1165 };

#define REAL(name) ((__typeof__(&name))dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), #name))

static int has(const char *fault) { return strcmp(getenv("CLFLOW_TEST_FAULT"), fault) == 0; }

// The faults of one device are those of this one.
static handle first_device;

int clGetDeviceIDs(handle platform, uint64_t type, unsigned room, handle *devices, unsigned *count) {
    int code = REAL(clGetDeviceIDs)(platform, type, room, devices, count);
    if (code == 0 && devices && !first_device) first_device = devices[0];
    return code;
}

int clGetPlatformInfo(handle platform, unsigned name, size_t room, char *value, size_t *size) {
    int code = REAL(clGetPlatformInfo)(platform, name, room, value, size);
    // No driver that is known has this name.
    if (has("early finish") && name == PLATFORM_NAME && value) value[0] = '?';
    return code;
}

int clGetDeviceInfo(handle device, unsigned name, size_t room, void *value, size_t *size) {
    int code = REAL(clGetDeviceInfo)(device, name, room, value, size);
    if (has("unavailable") && device == first_device && name == DEVICE_AVAILABLE && value) memset(value, 0, room);
    return code;
}

handle clCreateContext(void *properties, unsigned count, handle *devices, void *notify, void *data, int *code) {
    if ((has("unavailable") || has("busy")) && devices[0] == first_device) {
        *code = DEVICE_NOT_AVAILABLE;
        return NULL;
    }
    return REAL(clCreateContext)(properties, count, devices, notify, data, code);
}

int clBuildProgram(handle program, unsigned count, handle *devices, char *options, void *notify, void *data) {
    if (has("no compiler") && devices[0] == first_device) return COMPILER_NOT_AVAILABLE;
    return REAL(clBuildProgram)(program, count, devices, options, notify, data);
}

int clGetProgramInfo(handle program, unsigned name, size_t room, void *value, size_t *size) {
    if (has("endless binaries") && name == PROGRAM_BINARY_SIZES) abort();
    return REAL(clGetProgramInfo)(program, name, room, value, size);
}

handle clCreateKernel(handle program, const char *name, int *code) {
    handle device = NULL;
    clGetProgramInfo(program, PROGRAM_DEVICES, sizeof device, &device, NULL);
    int is_generated = strcmp(name, "add") != 0;
    if ((has("refused kernels") && device == first_device) || (has("refused generated kernels") && is_generated)) {
        *code = INVALID_KERNEL;
        return NULL;
    }
    return REAL(clCreateKernel)(program, name, code);
}

int clFinish(handle queue) { return has("early finish") ? 0 : REAL(clFinish)(queue); }

int clEnqueueWriteBuffer(handle queue, handle buffer, unsigned blocks, size_t offset, size_t size, void *from,
                         unsigned count, handle *waits, handle *event) {
    if (has("early writes") && count == 0) from = memcpy(malloc(size), from, size);
    return REAL(clEnqueueWriteBuffer)(queue, buffer, blocks, offset, size, from, count, waits, event);
}

int clEnqueueFillBuffer(handle queue, handle buffer, void *pattern, size_t step, size_t offset, size_t size,
                        unsigned count, handle *waits, handle *event) {
    if (has("lost fills") && !event) return 0;
    return REAL(clEnqueueFillBuffer)(queue, buffer, pattern, step, offset, size, count, waits, event);
}

int clEnqueueCopyBufferRect(handle queue, handle from, handle to, size_t *from_origin, size_t *to_origin,
                            size_t *region, size_t from_row, size_t from_slice, size_t to_row, size_t to_slice,
                            unsigned count, handle *waits, handle *event) {
    if (has("dense boxes") && from_row == to_row && from_row == region[1]) from_row = to_row = region[0];
    return REAL(clEnqueueCopyBufferRect)(queue, from, to, from_origin, to_origin, region, from_row, from_slice,
                                         to_row, to_slice, count, waits, event);
}
