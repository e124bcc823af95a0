// StarPU with one OpenCL worker.
#include "opencl.hpp"
// StarPU includes the OpenCL headers, so it must follow the choice of their version.
#include "starpu.hpp"

struct DeviceWorker {
  static constexpr uint32_t TRIAL_NODES = 500;
  static inline std::optional<Kernels> kernels;

  DeviceWorker() {
    const int index = starpu_worker_get_devid(0);
    cl_context context = nullptr;
    cl_device_id device = nullptr;
    starpu_opencl_get_context(index, &context);
    starpu_opencl_get_device(index, &device);
    kernels.emplace(context, device);
  }

  static std::vector<uint32_t> counts(uint32_t /*threads*/) { return {1}; }

  static void configure(starpu_conf& conf, int count) {
    // StarPU ignores CPU devices unless it is told otherwise.
    if (!is_gpu(first_device())) setenv("STARPU_OPENCL_ON_CPUS", "1", 0);
    // How many kernels it enqueues before it waits for the oldest.
    setenv("STARPU_OPENCL_PIPELINE", "4", 0);
    conf.nopencl = count;
  }

  static void configure(starpu_codelet& codelet) {
    codelet.opencl_funcs[0] = enqueue;
    codelet.opencl_flags[0] = STARPU_OPENCL_ASYNC;
  }

  static void enqueue(void** operands, void* argument) {
    const Task& task = *static_cast<const Task*>(argument);
    cl_mem memory[MOST_READS + 1] = {};
    for (uint32_t operand = 0; operand <= task.read_count; operand++) {
      memory[operand] = reinterpret_cast<cl_mem>(STARPU_VARIABLE_GET_PTR(operands[operand]));
    }
    cl_command_queue queue = nullptr;
    starpu_opencl_get_current_queue(&queue);
    launch(queue, kernels->prepare(task, memory));
  }
};

int main(int argc, char** argv) { return run_starpu<DeviceWorker>("starpu-opencl", argc, argv); }
