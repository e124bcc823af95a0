// A oneTBB flow graph.
#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/tbb_allocator.h>

#include <deque>

#include "dependencies.hpp"
#include "host.hpp"
#include "measure.hpp"

using Message = tbb::flow::continue_msg;
using Node = tbb::flow::continue_node<Message>;

class Tbb : public HostBuffers {
 public:
  Tbb(const Workload& workload, uint32_t threads)
      : HostBuffers(workload.buffers),
        workload(workload),
        thread_limit(tbb::global_control::max_allowed_parallelism, threads) {}

  void first() {
    Dependencies dependencies(workload);
    for (const Task& task : workload.tasks) {
      Node& node = nodes.emplace_back(graph, [this, &task](Message) { task.run(*this); });
      const std::vector<uint32_t>& earlier = dependencies.add(task);
      for (uint32_t id : earlier) tbb::flow::make_edge(nodes[id], node);
      if (earlier.empty()) roots.push_back(&node);
    }
    replay();
  }

  void replay() {
    // A parallel loop here makes independent tasks slower.
    for (Node* root : roots) root->try_put(Message());
    graph.wait_for_all();
  }

  void discard() {
    roots.clear();
    nodes.clear();
  }

 private:
  const Workload& workload;
  tbb::global_control thread_limit;
  tbb::flow::graph graph;
  std::deque<Node, tbb::tbb_allocator<Node>> nodes;
  std::vector<Node*> roots;
};

int main(int argc, char** argv) { return run_peer<Tbb>("tbb", argc, argv); }
