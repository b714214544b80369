find_package(GTest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)

# A program may include any of the public headers together.
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/voxlace/*.h)
list(TRANSFORM headers REPLACE "^.*/(.*)$" "#include <voxlace/\\1>\n")
string(JOIN "" includes ${headers})
file(CONFIGURE OUTPUT all_headers.cpp CONTENT "${includes}")

add_executable(voxlace_tests ${sources} ${CMAKE_CURRENT_BINARY_DIR}/all_headers.cpp)
target_link_libraries(voxlace_tests PRIVATE voxlace hwy::hwy GTest::gmock_main stb::stb)
target_include_directories(voxlace_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
add_test(NAME voxlace_tests COMMAND voxlace_tests)

if(VOXLACE_SANITIZE)
  # One test runs out of memory on purpose.
  set(leaks ${PROJECT_SOURCE_DIR}/cmake/known_leaks.txt)
  set(settings ASAN_OPTIONS=allocator_may_return_null=1 LSAN_OPTIONS=suppressions=${leaks})
  # The reference's loops would take minutes on these, and smaller tests reach the same kernels.
  list(APPEND settings GTEST_FILTER=-*OnManyRows*:*AtEveryWidth*:*OverManyTiles*)
  set_tests_properties(voxlace_tests PROPERTIES ENVIRONMENT "${settings}")
  target_compile_options(voxlace_tests PRIVATE -O0)  # GoogleTest's templates compile sooner.
endif()
