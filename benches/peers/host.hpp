// The buffers of the peers that run tasks on the host.
#pragma once

#include "workload.hpp"

class HostBuffers {
 public:
  explicit HostBuffers(uint32_t count) : lines(count) {}

  uint64_t& operator[](uint32_t buffer) { return lines[buffer].value; }

  void set(const Values& values) {
    for (size_t buffer = 0; buffer < lines.size(); buffer++) lines[buffer].value = values[buffer];
  }

  Values get() const {
    Values values(lines.size());
    for (size_t buffer = 0; buffer < lines.size(); buffer++) values[buffer] = lines[buffer].value;
    return values;
  }

 private:
  // Buffers that shared a cache line would slow each other's tasks.
  struct alignas(64) Line {
    uint64_t value = 0;
  };

  std::vector<Line> lines;
};
