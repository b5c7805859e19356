// A parallel loop. Threads live for one loop only, which keeps forked processes safe.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <system_error>
#include <thread>
#include <vector>

namespace fhe::cpu {

// Calls task(i) for every i below `count`. Each task handles about `words` words, and cannot throw.
template <class Task>
void parallel_for(int threads, std::size_t count, std::size_t words, Task task) {
  constexpr std::size_t kWordsPerThread = 1 << 17;  // less work does not repay a thread's start
  std::atomic<std::size_t> next{0};
  const auto work = [&] {
    for (std::size_t i; (i = next.fetch_add(1, std::memory_order_relaxed)) < count;) task(i);
  };
  const auto wanted = std::min({std::size_t(threads), count, count * words / kWordsPerThread});
  std::vector<std::thread> helpers;
  helpers.reserve(wanted);
  try {
    while (helpers.size() + 1 < wanted) helpers.emplace_back(work);
  } catch (const std::system_error&) {
    // The system has no more threads to give; those that started share the work.
  }
  work();
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace fhe::cpu
