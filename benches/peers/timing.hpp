// Arguments, clocks and errors, for every peer.
#pragma once

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

using Arguments = std::vector<std::string>;

inline uint32_t number(const std::string& text, uint32_t least) {
  uint32_t value = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, value);
  if (parsed.ec == std::errc() && parsed.ptr == end && value >= least) return value;
  throw std::runtime_error("`" + text + "` is not a whole number of at least " + std::to_string(least));
}

inline uint32_t repeats() {
  const char* text = std::getenv("PEERS_REPEATS");
  return text ? number(text, 1) : 5;
}

template <class Action>
double nanoseconds(Action action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

// The median of the times that `round` returns, after some rounds to warm up.
template <class Round>
double median(uint32_t warm_ups, uint32_t rounds, Round round) {
  for (uint32_t done = 0; done < warm_ups; done++) round();
  std::vector<double> times(rounds);
  std::generate(times.begin(), times.end(), round);
  std::sort(times.begin(), times.end());
  return (times[(rounds - 1) / 2] + times[rounds / 2]) / 2;
}

// Calls `program` with the arguments, and returns the exit status. An exception becomes a message.
template <class Program>
int run_program(const char* name, int argc, char** argv, Program program) {
  try {
    program(Arguments(argv + 1, argv + argc));
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", name, error.what());
    return EXIT_FAILURE;
  }
}
