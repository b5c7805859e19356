// A CUDA graph, built node by node. Capturing streams would be shorter, but while any stream
// captures, CUDA fails every other thread that synchronises the device.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

struct CUgraph_st;
struct CUgraphExec_st;
struct CUgraphNode_st;
struct cudaLaunchConfig_st;

namespace fhe::cuda {

// Its kernels come in calls, which are numbered from 0. A stream is a chain of calls.
class Graph {
 public:
  Graph();
  Graph(const Graph&) = delete;
  ~Graph();

  // The next call follows the last of its stream, and the calls in `waits`.
  void begin_call(int stream, const std::vector<int>& waits);
  void add(const cudaLaunchConfig_st& config, const void* kernel, void* arguments);
  void finish();
  void launch(std::uintptr_t stream) const;

 private:
  // What a stream's next kernel follows.
  struct Tail {
    CUgraphNode_st* last = nullptr;
    std::set<CUgraphNode_st*> awaited;
  };

  CUgraph_st* graph_ = nullptr;
  CUgraphExec_st* runnable_ = nullptr;
  std::vector<Tail> calls_;
  std::map<int, std::size_t> last_calls_;  // of each stream
};

}  // namespace fhe::cuda
