// The stages of `stages.cl` as a CUDA Graph, timed as `main.rs` times them.
//
//     nvcc -O3 -arch=native stages.cu -o stages && ./stages ELEMENTS
//
// Prints the microseconds of one run.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "stages.cl"

constexpr int STAGES = 8, RUNS = 20, ROUNDS = 15, GROUP = 256;

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "stages: %s\n", cudaGetErrorString(status));
  std::exit(1);
}

int main(int argc, char** argv) {
  const unsigned n = argc == 2 ? std::atoi(argv[1]) : 0;
  if (n == 0) return std::fprintf(stderr, "usage: stages ELEMENTS\n"), 2;
  float* buffers[STAGES + 1];
  for (float*& buffer : buffers) check(cudaMalloc(&buffer, n * sizeof(float)));
  check(cudaMemset(buffers[0], 0, n * sizeof(float)));

  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t built;
  check(cudaStreamCreate(&stream));
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  void (*stages[])(const float*, float*, unsigned) = {stage0, stage1, stage2, stage3,
                                                      stage4, stage5, stage6, stage7};
  for (int k = 0; k < STAGES; k++)
    stages[k]<<<(n + GROUP - 1) / GROUP, GROUP, 0, stream>>>(buffers[k], buffers[k + 1], n);
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&built, graph, 0));

  std::vector<double> times;
  for (int round = 0; round < 2 * ROUNDS; round++) {
    const auto start = std::chrono::steady_clock::now();
    for (int run = 0; run < RUNS; run++) check(cudaGraphLaunch(built, stream));
    check(cudaStreamSynchronize(stream));
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    if (round >= ROUNDS) times.push_back(time.count() / RUNS);
  }
  std::sort(times.begin(), times.end());
  std::printf("%.2f\n", times[ROUNDS / 2]);
}
