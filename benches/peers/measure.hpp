// Times a peer as benches/overhead/main.rs times clflow, and prints the same JSON line.
//
// A peer is a class with these members. Only `first` and `replay` are timed.
//
//     Peer(workload, threads)   starts the runtime, builds kernels and allocates buffers
//     set(values)               gives the buffers their contents
//     first()                   declares the tasks, runs them and waits
//     replay()                  runs them again and waits
//     get()                     returns the buffers' contents
//     discard()                 frees what `first` has kept
#pragma once

#include <cinttypes>

#include "timing.hpp"
#include "workload.hpp"

struct Options {
  std::string shape;
  uint32_t nodes;
  uint32_t threads;
  uint32_t work;
};

// Nanoseconds a task.
struct Times {
  double first;
  double replay;
};

inline Options parse_options(const Arguments& words) {
  if (words.empty() || words.size() > 4 || words[0] == "--help") {
    throw std::runtime_error("arguments: SHAPE [NODES=100000] [THREADS=2] [WORK=0]");
  }
  const auto size = [&](size_t index, uint32_t least, uint32_t fallback) {
    return index < words.size() ? number(words[index], least) : fallback;
  };
  return {words[0], size(1, 1, 100'000), size(2, 1, 2), size(3, 0, 0)};
}

// Every round starts from the initial contents, and has its result checked.
template <class Peer>
Times measure(Peer& peer, const Workload& workload, uint32_t rounds) {
  const Values initial = workload.initial();
  const uint64_t expected = workload.sequential_checksum();
  const auto checked = [&](auto run) {
    peer.set(initial);
    const double time = nanoseconds(run);
    if (checksum(peer.get()) != expected) throw std::runtime_error("the checksum differs from sequential");
    return time / static_cast<double>(workload.tasks.size());
  };
  const double first = median(1, rounds, [&] {
    peer.discard();
    return checked([&] { peer.first(); });
  });
  const double replay = median(1, rounds, [&] { return checked([&] { peer.replay(); }); });
  return {first, replay};
}

inline void report(const char* name, const Options& options, const Workload& workload, const Times& times) {
  std::printf(R"({"peer":"%s","shape":"%s","nodes":%u,"threads":%u,"work":%u,)", name, options.shape.c_str(),
              options.nodes, options.threads, options.work);
  std::printf(R"("first_ns_per_task":%.1f,"replay_ns_per_task":%.1f,)", times.first, times.replay);
  std::printf("\"checksum\":\"%016" PRIx64 "\"}\n", workload.sequential_checksum());
}

template <class Peer>
int run_peer(const char* name, int argc, char** argv) {
  return run_program(name, argc, argv, [&](const Arguments& words) {
    const Options options = parse_options(words);
    const Workload workload(options.shape, options.nodes, options.work);
    Peer peer(workload, options.threads);
    report(name, options, workload, measure(peer, workload, repeats()));
  });
}
