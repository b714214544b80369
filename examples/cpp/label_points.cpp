// Runs a model file on a point file, with no Python.
//
//   label_points net.safetensors scan.ply labelled.ply

#include <voxlace/clouds.h>

#include <iostream>

namespace vl = voxlace;

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr << "usage: label_points MODEL INPUT OUTPUT\n";
    return 2;
  }
  const vl::Context ctx(vl::cuda_is_available() ? vl::Device::cuda() : vl::Device::cpu());
  const vl::Model model(argv[1]);

  // It takes a file of any size, in the units that its header gives.
  const vl::FileSummary summary = vl::run_file(ctx, model, argv[2], argv[3]);

  std::cout << "labelled " << summary.points << " points on " << ctx.device() << '\n';
  return 0;
} catch (const vl::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
