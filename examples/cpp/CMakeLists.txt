# cmake -S examples/cpp -B build-example -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-example
cmake_minimum_required(VERSION 3.25)
project(voxlace_examples LANGUAGES CXX)

find_package(voxlace 0.1 REQUIRED)

foreach(example label_points run_model)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE voxlace::voxlace)
endforeach()
