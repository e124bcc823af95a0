// A plain loop, which gives the cost of the tasks themselves.
#include "host.hpp"
#include "measure.hpp"

class Sequential : public HostBuffers {
 public:
  Sequential(const Workload& workload, uint32_t /*threads*/)
      : HostBuffers(workload.buffers), tasks(workload.tasks) {}

  void first() { replay(); }

  void replay() {
    for (const Task& task : tasks) task.run(*this);
  }

  static void discard() {}

 private:
  const std::vector<Task>& tasks;
};

int main(int argc, char** argv) { return run_peer<Sequential>("sequential", argc, argv); }
