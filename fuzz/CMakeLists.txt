add_executable(voxlace_fuzz targets.cpp)
target_link_libraries(voxlace_fuzz PRIVATE voxlace)
target_include_directories(voxlace_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_options(voxlace_fuzz PRIVATE -fsanitize=fuzzer)
