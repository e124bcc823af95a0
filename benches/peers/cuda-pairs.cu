// The kernels and host nodes of benches/overhead/pairs.rs as a CUDA Graph, with no data moved.
#include "cuda.hpp"
#include "timing.hpp"

__global__ void count_on_device(uint32_t* counter) { ++*counter; }

static void count_on_host(void* counter) { ++*static_cast<uint32_t*>(counter); }

static void measure_pairs(const Arguments& words) {
  if (words.size() > 1) throw std::runtime_error("arguments: [PAIRS=1000]");
  const uint32_t pairs = words.empty() ? 1000 : number(words[0], 1);
  cudaStream_t stream = new_stream();
  uint32_t* kernels_run = allocate<uint32_t>(1);
  uint32_t host_nodes_run = 0;
  cudaGraphExec_t graph = capture(stream, [&] {
    for (uint32_t pair = 0; pair < pairs; pair++) {
      count_on_device<<<1, 1, 0, stream>>>(kernels_run);
      check(cudaLaunchHostFunc(stream, count_on_host, &host_nodes_run));
    }
  });
  const double time = median(1, repeats(), [&] {
    upload(kernels_run, {0});
    host_nodes_run = 0;
    const double round = nanoseconds([&] {
      check(cudaGraphLaunch(graph, stream));
      check(cudaStreamSynchronize(stream));
    });
    const bool is_complete = download(kernels_run, 1)[0] == pairs && host_nodes_run == pairs;
    if (!is_complete) throw std::runtime_error("not every node ran once");
    return round;
  });
  std::printf("{\"peer\":\"cuda-pairs\",\"pairs\":%u,\"ns_per_pair\":%.1f}\n", pairs, time / pairs);
}

int main(int argc, char** argv) { return run_program("cuda-pairs", argc, argv, measure_pairs); }
