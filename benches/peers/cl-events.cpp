// Plain OpenCL on four in-order queues that take turns, with an event for each kernel.
#include "dependencies.hpp"
#include "measure.hpp"
#include "opencl.hpp"

constexpr uint32_t QUEUES = 4;

class Events : public PlainOpenCl {
 public:
  Events(const Workload& workload, uint32_t /*threads*/)
      : PlainOpenCl(workload, QUEUES), workload(workload) {}

  void first() { replay(); }

  void replay() {
    Dependencies dependencies(workload);
    std::vector<cl_event> events(workload.tasks.size());
    for (const Task& task : workload.tasks) {
      const uint32_t own = task.id % QUEUES;
      // A queue runs in order, so a wait for its latest task covers the earlier ones.
      std::array<int64_t, QUEUES> latest;
      latest.fill(-1);
      for (uint32_t id : dependencies.add(task)) {
        latest[id % QUEUES] = std::max<int64_t>(latest[id % QUEUES], id);
      }
      std::array<cl_event, QUEUES> waits{};
      cl_uint wait_count = 0;
      for (uint32_t other = 0; other < QUEUES; other++) {
        if (other != own && latest[other] >= 0) waits[wait_count++] = events[latest[other]];
      }
      launch(queues[own], kernel_for(task), wait_count, waits.data(), &events[task.id]);
    }
    for (cl_event event : events) check(clReleaseEvent(event), "clReleaseEvent");
    finish();
  }

 private:
  const Workload& workload;
};

int main(int argc, char** argv) { return run_peer<Events>("cl-events", argc, argv); }
