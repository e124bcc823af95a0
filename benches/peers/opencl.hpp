// The device, kernels and buffers of the OpenCL peers. OpenCL objects live until the process ends.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <array>
#include <optional>
#include <tuple>

#include "workload.hpp"

// As in benches/overhead/main.rs, there is one kernel for each number of reads.
constexpr const char* KERNEL_SOURCE = R"(
ulong mix64(ulong h, ulong x) { h = (h ^ x) * 0x9e3779b97f4a7c15UL; return h ^ (h >> 32); }
ulong spin(ulong h, uint work) { for (uint k = 0; k < work; k++) h = mix64(h, k); return h; }
kernel void task0(uint work, uint id, global ulong* w) { *w = spin(mix64(*w, id), work); }
kernel void task1(uint work, uint id, global ulong* w, global const ulong* a) {
    *w = spin(mix64(mix64(*w, id), *a), work);
}
kernel void task2(uint work, uint id, global ulong* w, global const ulong* a, global const ulong* b) {
    *w = spin(mix64(mix64(mix64(*w, id), *a), *b), work);
}
kernel void task3(uint work, uint id, global ulong* w, global const ulong* a, global const ulong* b,
                  global const ulong* c) {
    *w = spin(mix64(mix64(mix64(mix64(*w, id), *a), *b), *c), work);
})";

inline void check(cl_int status, const char* call) {
  if (status != CL_SUCCESS) throw std::runtime_error(call + (" gave error " + std::to_string(status)));
}

// Calls a function whose last parameter receives its status.
template <class Create, class... Parameters>
auto created(const char* call, Create create, Parameters... parameters) {
  cl_int status = CL_SUCCESS;
  const auto object = create(parameters..., &status);
  check(status, call);
  return object;
}

inline bool is_gpu(cl_device_id device) {
  cl_device_type type = 0;
  check(clGetDeviceInfo(device, CL_DEVICE_TYPE, sizeof type, &type, nullptr), "clGetDeviceInfo");
  return (type & CL_DEVICE_TYPE_GPU) != 0;
}

// The first of `clflow::opencl::devices`: GPUs come first, and then platforms by name.
inline cl_device_id first_device() {
  cl_uint count = 0;
  // The loader reports an error if it has no platform.
  clGetPlatformIDs(0, nullptr, &count);
  std::vector<cl_platform_id> platforms(count);
  if (count > 0) check(clGetPlatformIDs(count, platforms.data(), nullptr), "clGetPlatformIDs");
  std::vector<std::tuple<bool, std::string, cl_device_id>> ranked;
  for (cl_platform_id platform : platforms) {
    cl_device_id device = nullptr;
    const auto has = [&](cl_device_type type) {
      return clGetDeviceIDs(platform, type, 1, &device, nullptr) == CL_SUCCESS;
    };
    if (!has(CL_DEVICE_TYPE_GPU) && !has(CL_DEVICE_TYPE_ALL)) continue;
    char name[256] = "";
    check(clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof name, name, nullptr), "clGetPlatformInfo");
    ranked.emplace_back(!is_gpu(device), name, device);
  }
  if (ranked.empty()) throw std::runtime_error("there is no OpenCL device");
  return std::get<cl_device_id>(*std::min_element(ranked.begin(), ranked.end()));
}

class Kernels {
 public:
  Kernels(cl_context context, cl_device_id device) {
    const char* source = KERNEL_SOURCE;
    cl_program program =
        created("clCreateProgramWithSource", clCreateProgramWithSource, context, 1u, &source, nullptr);
    check(clBuildProgram(program, 1, &device, "", nullptr, nullptr), "clBuildProgram");
    for (size_t reads = 0; reads < kernels.size(); reads++) {
      const std::string name = "task" + std::to_string(reads);
      kernels[reads] = created("clCreateKernel", clCreateKernel, program, name.c_str());
    }
  }

  // The kernel for `task`, with its arguments set. `operands` is the buffer written, then those read.
  cl_kernel prepare(const Task& task, const cl_mem* operands) {
    cl_kernel kernel = kernels[task.read_count];
    if (last_work[task.read_count] != task.work) {
      check(clSetKernelArg(kernel, 0, sizeof task.work, &task.work), "clSetKernelArg");
      last_work[task.read_count] = task.work;
    }
    check(clSetKernelArg(kernel, 1, sizeof task.id, &task.id), "clSetKernelArg");
    for (uint32_t operand = 0; operand <= task.read_count; operand++) {
      check(clSetKernelArg(kernel, 2 + operand, sizeof(cl_mem), &operands[operand]), "clSetKernelArg");
    }
    return kernel;
  }

 private:
  std::array<cl_kernel, MOST_READS + 1> kernels{};
  // A kernel keeps its arguments, and this one changes only in uneven shapes.
  std::array<std::optional<uint32_t>, MOST_READS + 1> last_work;
};

// Enqueues one work item.
inline void launch(cl_command_queue queue, cl_kernel kernel, cl_uint wait_count = 0,
                   const cl_event* waits = nullptr, cl_event* done = nullptr) {
  const size_t one = 1;
  const cl_event* list = wait_count > 0 ? waits : nullptr;
  check(clEnqueueNDRangeKernel(queue, kernel, 1, nullptr, &one, &one, wait_count, list, done),
        "clEnqueueNDRangeKernel");
}

// What the peers in plain OpenCL share. They keep no graph, so a replay enqueues every task again.
class PlainOpenCl {
 public:
  PlainOpenCl(const Workload& workload, size_t queue_count)
      : device(first_device()),
        context(created("clCreateContext", clCreateContext, nullptr, 1u, &device, nullptr, nullptr)),
        kernels(context, device) {
    while (queues.size() < queue_count) {
      queues.push_back(created("clCreateCommandQueue", clCreateCommandQueue, context, device, 0u));
    }
    const cl_mem_flags flags = CL_MEM_READ_WRITE;
    while (buffers.size() < workload.buffers) {
      buffers.push_back(created("clCreateBuffer", clCreateBuffer, context, flags, sizeof(uint64_t), nullptr));
    }
  }

  void set(const Values& values) {
    for (size_t index = 0; index < buffers.size(); index++) {
      check(clEnqueueWriteBuffer(queues[0], buffers[index], CL_FALSE, 0, sizeof(uint64_t), &values[index], 0,
                                 nullptr, nullptr),
            "clEnqueueWriteBuffer");
    }
    finish();
  }

  Values get() {
    Values values(buffers.size());
    for (size_t index = 0; index < buffers.size(); index++) {
      check(clEnqueueReadBuffer(queues[0], buffers[index], CL_FALSE, 0, sizeof(uint64_t), &values[index], 0,
                                nullptr, nullptr),
            "clEnqueueReadBuffer");
    }
    finish();
    return values;
  }

  static void discard() {}

 protected:
  cl_kernel kernel_for(const Task& task) {
    cl_mem operands[MOST_READS + 1] = {buffers[task.write]};
    for (uint32_t slot = 0; slot < task.read_count; slot++) operands[1 + slot] = buffers[task.reads[slot]];
    return kernels.prepare(task, operands);
  }

  void finish() {
    // One queue may wait for another, so all must start before any is waited for.
    for (cl_command_queue queue : queues) check(clFlush(queue), "clFlush");
    for (cl_command_queue queue : queues) check(clFinish(queue), "clFinish");
  }

  std::vector<cl_command_queue> queues;

 private:
  cl_device_id device;
  cl_context context;
  Kernels kernels;
  std::vector<cl_mem> buffers;
};
