# cmake -S examples/cpp -B build-example -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-example
cmake_minimum_required(VERSION 3.25)
project(label_points LANGUAGES CXX)

find_package(voxlace 0.1 REQUIRED)

add_executable(label_points label_points.cpp)
target_link_libraries(label_points PRIVATE voxlace::voxlace)
