// StarPU with workers on the host.
#include "starpu.hpp"

struct HostWorkers {
  static constexpr uint32_t TRIAL_NODES = 5000;

  // With one worker fewer, the submitting thread has a core to itself.
  static std::vector<uint32_t> counts(uint32_t threads) {
    if (threads > STARPU_MAXCPUS) {
      throw std::runtime_error("this StarPU has at most " + std::to_string(STARPU_MAXCPUS) + " workers");
    }
    if (threads == 1) return {1};
    return {threads, threads - 1};
  }

  static void configure(starpu_conf& conf, int count) { conf.ncpus = count; }

  static void configure(starpu_codelet& codelet) { codelet.cpu_funcs[0] = run; }

  static void run(void** operands, void* argument) {
    const auto value = [&](uint32_t operand) {
      return reinterpret_cast<uint64_t*>(STARPU_VARIABLE_GET_PTR(operands[operand]));
    };
    const Task& task = *static_cast<const Task*>(argument);
    *value(0) = task.result(*value(0), [&](uint32_t slot) { return *value(1 + slot); });
  }
};

int main(int argc, char** argv) { return run_starpu<HostWorkers>("starpu", argc, argv); }
