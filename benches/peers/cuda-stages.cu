// The stages of benches/optimizer as a CUDA Graph, timed as it times them. Prints the microseconds of a run.
#include "../optimizer/stages.cl"
#include "cuda.hpp"
#include "timing.hpp"

constexpr uint32_t STAGES = 8, RUNS = 20, ROUNDS = 15, GROUP = 256;

static void measure_stages(const Arguments& words) {
  if (words.size() != 1) throw std::runtime_error("arguments: ELEMENTS");
  const uint32_t n = number(words[0], 1);
  float* buffers[STAGES + 1];
  std::generate_n(buffers, STAGES + 1, [&] { return allocate<float>(n); });
  std::vector<float> input(n);
  for (uint32_t i = 0; i < n; i++) input[i] = static_cast<float>(i % 1000) / 700.0f;
  upload(buffers[0], input);

  cudaStream_t stream = new_stream();
  const auto enqueue = [&] {
    using Stage = void (*)(const float*, float*, unsigned);
    const Stage stages[] = {stage0, stage1, stage2, stage3, stage4, stage5, stage6, stage7};
    for (uint32_t k = 0; k < STAGES; k++) {
      stages[k]<<<(n - 1) / GROUP + 1, GROUP, 0, stream>>>(buffers[k], buffers[k + 1], n);
      check(cudaGetLastError());
    }
  };
  cudaGraphExec_t graph = capture(stream, enqueue);
  const double time = median(ROUNDS, ROUNDS, [&] {
    return nanoseconds([&] {
      for (uint32_t run = 0; run < RUNS; run++) check(cudaGraphLaunch(graph, stream));
      check(cudaStreamSynchronize(stream));
    });
  });

  const std::vector<float> from_graph = download(buffers[STAGES], n);
  enqueue();
  check(cudaStreamSynchronize(stream));
  if (download(buffers[STAGES], n) != from_graph) throw std::runtime_error("the graph changed the result");
  std::printf("%.2f\n", time / RUNS / 1000);
}

int main(int argc, char** argv) { return run_program("cuda-stages", argc, argv, measure_stages); }
