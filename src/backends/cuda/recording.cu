#include "backends/cuda/recording.cuh"
#include "backends/cuda/runtime.cuh"

namespace voxlace::cuda {
namespace {

/// A stream of its own, since the default one cannot record and a caller's may be in use.
class Capture {
 public:
  Capture() {
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    owner_.reset(stream_, cudaStreamDestroy);
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed));
  }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

  ~Capture() {
    if (!has_ended_) cudaStreamEndCapture(stream_, &graph_);
    if (graph_ != nullptr) cudaGraphDestroy(graph_);
    cudaGetLastError();
  }

  [[nodiscard]] cudaStream_t stream() const { return stream_; }

  [[nodiscard]] std::shared_ptr<CUgraphExec_st> end(Device device) {
    has_ended_ = true;
    check(cudaStreamEndCapture(stream_, &graph_));
    cudaGraphExec_t ready = nullptr;
    check(cudaGraphInstantiate(&ready, graph_));
    return {ready, [device](cudaGraphExec_t graph) {
              release_on(device, [&] { cudaGraphExecDestroy(graph); });
            }};
  }

 private:
  cudaStream_t stream_ = nullptr;
  std::shared_ptr<CUstream_st> owner_;
  cudaGraph_t graph_ = nullptr;
  bool has_ended_ = false;
};

}  // namespace

DeviceKernels::Work record_graph(Device device, const std::shared_ptr<Allocator>& memory,
                                 const DeviceKernels::Work& work) {
  const DeviceScope scope(device);
  Capture capture;
  work(Context(device, capture.stream(), memory));
  return [graph = capture.end(device)](const Context& ctx) {
    const DeviceScope current(ctx.device());
    check(cudaGraphLaunch(graph.get(), stream_of(ctx)));
  };
}

}  // namespace voxlace::cuda
