#include "cuda/graph.hpp"

#include <utility>

#include "cuda/runtime.cuh"

namespace fhe::cuda {
namespace {

// With `overlap`, `to` may start once `from` has called admit_next.
void add_edge(cudaGraph_t graph, cudaGraphNode_t from, cudaGraphNode_t to, bool overlap) {
  cudaGraphEdgeData edge{};
  if (overlap) {
    edge.from_port = cudaGraphKernelNodePortProgrammatic;
    edge.type = cudaGraphDependencyTypeProgrammatic;
  }
#if CUDART_VERSION >= 13000
  check(cudaGraphAddDependencies(graph, &from, &to, &edge, 1));
#else
  check(cudaGraphAddDependencies_v2(graph, &from, &to, &edge, 1));
#endif
}

}  // namespace

Graph::Graph() { check(cudaGraphCreate(&graph_, 0)); }

Graph::~Graph() {
  if (runnable_) cudaGraphExecDestroy(runnable_);
  if (graph_) cudaGraphDestroy(graph_);
}

void Graph::begin_call(int stream, const std::vector<int>& waits) {
  Tail tail = last_calls_.count(stream) ? calls_[last_calls_[stream]] : Tail{};
  for (int call : waits) {
    const Tail& other = calls_.at(call);
    if (other.last) tail.awaited.insert(other.last);
    tail.awaited.insert(other.awaited.begin(), other.awaited.end());
  }
  tail.awaited.erase(tail.last);
  last_calls_[stream] = calls_.size();
  calls_.push_back(tail);
}

void Graph::add(const cudaLaunchConfig_t& config, const void* kernel, void* arguments) {
  const cudaKernelNodeParams launch{
      const_cast<void*>(kernel),         config.gridDim, config.blockDim,
      unsigned(config.dynamicSmemBytes), &arguments,     nullptr};
  cudaGraphNode_t node;
  check(cudaGraphAddKernelNode(&node, graph_, nullptr, 0, &launch));
  bool overlap = false;
  for (unsigned i = 0; i < config.numAttrs; i++) {
    const cudaLaunchAttribute& wish = config.attrs[i];
    if (wish.id == cudaLaunchAttributeProgrammaticStreamSerialization) {
      overlap = true;
    } else {
      check(cudaGraphKernelNodeSetAttribute(node, wish.id, &wish.val));
    }
  }
  const Tail tail = std::exchange(calls_.at(calls_.size() - 1), Tail{node, {}});
  if (tail.last) add_edge(graph_, tail.last, node, overlap);
  for (cudaGraphNode_t other : tail.awaited) add_edge(graph_, other, node, false);
}

void Graph::finish() {
  check(cudaGraphInstantiate(&runnable_, graph_, 0));
  check(cudaGraphDestroy(std::exchange(graph_, nullptr)));
  calls_ = {};
  last_calls_ = {};
}

void Graph::launch(std::uintptr_t stream) const {
  check(cudaGraphLaunch(runnable_, reinterpret_cast<cudaStream_t>(stream)));
}

}  // namespace fhe::cuda
