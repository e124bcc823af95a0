// A Taskflow graph.
#include <taskflow/taskflow.hpp>

#include "dependencies.hpp"
#include "host.hpp"
#include "measure.hpp"

class Taskflow : public HostBuffers {
 public:
  Taskflow(const Workload& workload, uint32_t threads)
      : HostBuffers(workload.buffers), workload(workload), executor(threads) {}

  void first() {
    Dependencies dependencies(workload);
    std::vector<tf::Task> nodes(workload.tasks.size());
    for (const Task& task : workload.tasks) {
      // Two pointers fit in a `std::function` without an allocation.
      tf::Task node = graph.emplace([this, &task] { task.run(*this); });
      for (uint32_t earlier : dependencies.add(task)) node.succeed(nodes[earlier]);
      nodes[task.id] = node;
    }
    replay();
  }

  void replay() { executor.run(graph).wait(); }

  void discard() { graph.clear(); }

 private:
  const Workload& workload;
  tf::Taskflow graph;
  tf::Executor executor;
};

int main(int argc, char** argv) { return run_peer<Taskflow>("taskflow", argc, argv); }
