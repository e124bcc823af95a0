// The workload of benches/overhead/workload.rs. benches/compare stops if the two give different checksums.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef __CUDACC__
#define HOST_AND_DEVICE __host__ __device__
#else
#define HOST_AND_DEVICE
#endif

constexpr uint64_t GOLDEN = 0x9e3779b97f4a7c15;
constexpr uint32_t MOST_READS = 3;

HOST_AND_DEVICE inline uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * GOLDEN;
  return hash ^ (hash >> 32);
}

inline uint64_t split_mix(uint64_t& state) {
  state += GOLDEN;
  uint64_t z = (state ^ (state >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

// One value for each buffer.
using Values = std::vector<uint64_t>;

inline uint64_t checksum(const Values& values) {
  return std::accumulate(values.begin(), values.end(), uint64_t{0}, mix);
}

struct Task {
  uint32_t id;
  uint32_t work;
  uint32_t write;
  uint32_t read_count;
  // Distinct, and none is the buffer written.
  uint32_t reads[MOST_READS];

  // The new value of the buffer written. `read(slot)` gives the value of buffer `reads[slot]`.
  template <class Read>
  HOST_AND_DEVICE uint64_t result(uint64_t old, Read read) const {
    uint64_t hash = mix(old, id);
    for (uint32_t slot = 0; slot < read_count; slot++) hash = mix(hash, read(slot));
    for (uint32_t round = 0; round < work; round++) hash = mix(hash, round);
    return hash;
  }

  // `buffers` is indexed by buffer.
  template <class Buffers>
  HOST_AND_DEVICE void run(Buffers& buffers) const {
    buffers[write] = result(buffers[write], [&](uint32_t slot) { return buffers[reads[slot]]; });
  }
};

class Workload {
 public:
  uint32_t buffers = 0;
  std::vector<Task> tasks;

  // With `-uneven` after the shape, `work` is the mean of a heavy-tailed distribution.
  Workload(const std::string& shape, uint32_t nodes, uint32_t work) {
    const std::string plain = shape.substr(0, shape.find('-'));
    const bool is_uneven = shape == plain + "-uneven";
    generate(is_uneven ? plain : shape, nodes);
    tasks.resize(nodes);
    uint64_t costs = 7;
    for (Task& task : tasks) task.work = is_uneven ? pareto(work, costs) : work;
  }

  // What the buffers hold before a run.
  Values initial() const {
    Values values(buffers);
    for (uint32_t buffer = 0; buffer < buffers; buffer++) {
      uint64_t state = buffer;
      values[buffer] = split_mix(state);
    }
    return values;
  }

  uint64_t sequential_checksum() const {
    Values values = initial();
    // nvcc does not let `Task::run` call a vector's members.
    uint64_t* contents = values.data();
    for (const Task& task : tasks) task.run(contents);
    return checksum(values);
  }

 private:
  // With an index of 1.5, the mean is three times the least value.
  static uint32_t pareto(uint32_t mean, uint64_t& state) {
    const double uniform = std::ldexp(static_cast<double>(split_mix(state) >> 11), -53);
    const double cost = mean / 3.0 * std::pow(1.0 - uniform, -1.0 / 1.5);
    return static_cast<uint32_t>(std::min<double>(cost, UINT32_MAX));
  }

  void add(uint32_t write, const std::vector<uint32_t>& reads = {}) {
    Task task{static_cast<uint32_t>(tasks.size()), 0, write, 0, {}};
    for (uint32_t read : reads) {
      const bool is_repeated = std::count(task.reads, task.reads + task.read_count, read) > 0;
      if (read != write && !is_repeated) task.reads[task.read_count++] = read;
    }
    tasks.push_back(task);
  }

  // Adds at least `nodes` tasks, and sets the number of buffers.
  void generate(const std::string& shape, uint32_t nodes) {
    if (shape == "chain") return chain(nodes);
    if (shape == "independent") return independent(nodes);
    if (shape == "stencil") return stencil(nodes);
    if (shape == "cholesky") return cholesky(nodes);
    if (shape == "random") return random(nodes);
    if (shape == "tree") return subtree(0, nodes);
    if (shape == "butterfly") return butterfly(nodes);
    throw std::runtime_error("`" + shape + "` is not a shape; use one of chain independent stencil " +
                             "cholesky random tree butterfly, perhaps with `-uneven`");
  }

  void chain(uint32_t nodes) {
    buffers = 1;
    for (uint32_t task = 0; task < nodes; task++) add(0);
  }

  void independent(uint32_t nodes) {
    buffers = nodes;
    for (uint32_t task = 0; task < nodes; task++) add(task);
  }

  void stencil(uint32_t nodes) {
    buffers = 32;
    for (uint32_t task = 0; task < nodes; task++) {
      const uint32_t x = task % 16;
      const uint32_t row = task / 16 % 2 * 16;
      add(16 - row + x, {row + (x + 15) % 16, row + x, row + (x + 1) % 16});
    }
  }

  void cholesky(uint32_t nodes) {
    uint32_t side = 1;
    while (uint64_t{side} * (side + 1) * (side + 2) / 6 < nodes) side++;
    const auto tile = [](uint32_t row, uint32_t column) { return row * (row + 1) / 2 + column; };
    buffers = tile(side, 0);
    for (uint32_t k = 0; k < side; k++) {
      add(tile(k, k));
      for (uint32_t row = k + 1; row < side; row++) add(tile(row, k), {tile(k, k)});
      for (uint32_t row = k + 1; row < side; row++) {
        for (uint32_t column = k + 1; column <= row; column++) {
          add(tile(row, column), {tile(row, k), tile(column, k)});
        }
      }
    }
  }

  void random(uint32_t nodes) {
    buffers = 64;
    uint64_t state = 42;
    const auto draw = [&](uint32_t below) { return static_cast<uint32_t>(split_mix(state) % below); };
    for (uint32_t task = 0; task < nodes; task++) {
      const uint32_t write = draw(buffers);
      std::vector<uint32_t> reads(draw(MOST_READS + 1));
      std::generate(reads.begin(), reads.end(), [&] { return draw(buffers); });
      add(write, reads);
    }
  }

  // A binary reduction, in the order that a recursive program would declare it.
  void subtree(uint32_t root, uint32_t nodes) {
    buffers = nodes;
    std::vector<uint32_t> children;
    for (uint32_t child = 2 * root + 1; child < nodes && children.size() < 2; child++) {
      subtree(child, nodes);
      children.push_back(child);
    }
    add(root, children);
  }

  void butterfly(uint32_t nodes) {
    buffers = 512;
    for (uint32_t task = 0; task < nodes; task++) {
      const uint32_t x = task % 256;
      const uint32_t stage = task / 256;
      const uint32_t row = stage % 2 * 256;
      add(256 - row + x, {row + x, row + (x ^ (1u << (stage % 8)))});
    }
  }
};
