// Runs a whole model, such as a detector's backbone, on the points of a scan, with no Python.
//
//   run_model detector.safetensors scan.bin results.safetensors

#include <voxlace/clouds.h>

#include <iostream>

namespace vl = voxlace;

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr << "usage: run_model MODEL INPUT OUTPUT\n";
    return 2;
  }
  const vl::Context ctx(vl::cuda_is_available() ? vl::Device::cuda() : vl::Device::cpu());
  const vl::Model model(argv[1]);

  // Inputs go by name, so arrays of your own would be {{"points", array}, ...}.
  const vl::ModelValues inputs = vl::inputs_from(model, vl::io::read_points(argv[2]));

  vl::io::TensorFile results;
  for (const auto& [name, value] : model.run(ctx, inputs)) {
    if (const auto* const tensor = std::get_if<vl::SparseTensor>(&value)) {
      results.arrays[name + ".coords"] = to_host(ctx, tensor->coords());
      results.arrays[name + ".feats"] = to_host(ctx, tensor->feats());
    } else {
      results.arrays[name] = to_host(ctx, std::get<vl::Array>(value));
    }
  }
  vl::io::write_tensors(argv[3], results);
  return 0;
} catch (const vl::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
