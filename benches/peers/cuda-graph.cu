// A CUDA Graph with a kernel of one thread for each task.
#include "cuda.hpp"
#include "dependencies.hpp"
#include "measure.hpp"

// cppcheck-suppress passedByValue ; a kernel cannot refer to the host's memory
__global__ void run_task(Task task, uint64_t* buffers) { task.run(buffers); }

class CudaGraph {
 public:
  CudaGraph(const Workload& workload, uint32_t /*threads*/)
      : workload(workload), stream(new_stream()), buffers(allocate<uint64_t>(workload.buffers)) {}

  void set(const Values& values) { upload(buffers, values); }

  Values get() const { return download(buffers, workload.buffers); }

  void first() {
    check(cudaGraphCreate(&graph, 0));
    Dependencies dependencies(workload);
    std::vector<cudaGraphNode_t> nodes(workload.tasks.size());
    std::vector<cudaGraphNode_t> earlier;
    for (Task task : workload.tasks) {
      const std::vector<uint32_t>& ids = dependencies.add(task);
      earlier.resize(ids.size());
      std::transform(ids.begin(), ids.end(), earlier.begin(), [&](uint32_t id) { return nodes[id]; });
      void* arguments[] = {&task, &buffers};
      cudaKernelNodeParams kernel{};
      kernel.func = reinterpret_cast<void*>(run_task);
      kernel.gridDim = dim3(1);
      kernel.blockDim = dim3(1);
      kernel.kernelParams = arguments;
      const cudaGraphNode_t* list = earlier.empty() ? nullptr : earlier.data();
      check(cudaGraphAddKernelNode(&nodes[task.id], graph, list, earlier.size(), &kernel));
    }
    check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    replay();
  }

  void replay() {
    check(cudaGraphLaunch(executable, stream));
    check(cudaStreamSynchronize(stream));
  }

  void discard() {
    if (executable) check(cudaGraphExecDestroy(executable));
    if (graph) check(cudaGraphDestroy(graph));
    executable = nullptr;
    graph = nullptr;
  }

 private:
  const Workload& workload;
  cudaStream_t stream;
  uint64_t* buffers;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
};

int main(int argc, char** argv) { return run_peer<CudaGraph>("cuda-graph", argc, argv); }
