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

  // For a cloud that may not fit in memory, vl::run_file does these three steps.
  const vl::io::PointCloud cloud = vl::io::read_points(argv[2]);
  const vl::Array labels = to_host(ctx, model(ctx, vl::Points{cloud.positions}));
  vl::io::write_result(argv[3], cloud, labels);

  std::cout << "labelled " << labels.rows() << " points on " << ctx.device() << '\n';
  return 0;
} catch (const vl::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
