// Finds a graph's edges from its tasks' buffers, for the peers that must be given edges.
#pragma once

#include "workload.hpp"

class Dependencies {
 public:
  explicit Dependencies(const Workload& workload) : buffers(workload.buffers) {}

  // The ids of the tasks that `task` must wait for, each once. They are valid until the next call.
  // Call this for every task, in order.
  const std::vector<uint32_t>& add(const Task& task) {
    Uses& written = buffers[task.write];
    found = written.readers;
    // The readers already wait for the writer.
    if (found.empty()) wait_for(written.writer);
    written.readers.clear();
    written.writer = task.id;
    for (uint32_t slot = 0; slot < task.read_count; slot++) {
      Uses& read = buffers[task.reads[slot]];
      wait_for(read.writer);
      read.readers.push_back(task.id);
    }
    return found;
  }

 private:
  static constexpr uint32_t NOBODY = UINT32_MAX;

  // A buffer's last writer, and its readers since then.
  struct Uses {
    uint32_t writer = NOBODY;
    std::vector<uint32_t> readers;
  };

  void wait_for(uint32_t id) {
    if (id != NOBODY && std::find(found.begin(), found.end(), id) == found.end()) found.push_back(id);
  }

  std::vector<Uses> buffers;
  std::vector<uint32_t> found;
};
