// Plain OpenCL on one in-order queue, with no events.
#include "measure.hpp"
#include "opencl.hpp"

class InOrder : public PlainOpenCl {
 public:
  InOrder(const Workload& workload, uint32_t /*threads*/) : PlainOpenCl(workload, 1), tasks(workload.tasks) {}

  void first() { replay(); }

  void replay() {
    for (const Task& task : tasks) launch(queues[0], kernel_for(task));
    finish();
  }

 private:
  const std::vector<Task>& tasks;
};

int main(int argc, char** argv) { return run_peer<InOrder>("cl-inorder", argc, argv); }
