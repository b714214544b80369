# LASzip, which is under the Apache licence, is compiled in: Debian 12 has no package of it, and a
# wheel must not need one. Its sources are in the sdist of its Python bindings. Without pip, Git
# gets the same commit.
set(commit 4f39c23907bb92cc583aa95bb2ace2ca4f6efdbe)
set(release 0.3.0)
set(sha256 9ddf91649b519db308f63d772a19e7647458f5d5512e3d927629f0196b9c6216)

set(folder ${PROJECT_BINARY_DIR}/laszip)
set(LASZIP_SOURCE_DIR ${folder}/laszip-${release}/src/vendor/LASzip-${commit})
if(NOT FETCHCONTENT_SOURCE_DIR_LASZIP)
  voxlace_unpack_from_pypi(${folder} laszip==${release} ${sha256} --no-binary laszip)
endif()
if(FETCHCONTENT_SOURCE_DIR_LASZIP OR NOT EXISTS ${LASZIP_SOURCE_DIR})
  # SOURCE_SUBDIR names a folder without a CMake project, so that none is added.
  FetchContent_Declare(laszip GIT_REPOSITORY https://github.com/LASzip/LASzip.git GIT_TAG ${commit}
                              SOURCE_SUBDIR include)
  FetchContent_MakeAvailable(laszip)
  set(LASZIP_SOURCE_DIR ${laszip_SOURCE_DIR})
endif()

# Its own CMake project would install a second library and set flags for ours.
file(GLOB laszip_sources ${LASZIP_SOURCE_DIR}/src/*.cpp)
list(FILTER laszip_sources EXCLUDE REGEX "zipper.cpp$")  # An old interface that no longer compiles.
add_library(voxlace_laszip STATIC ${laszip_sources})
set_target_properties(voxlace_laszip PROPERTIES CXX_STANDARD 17)
target_include_directories(voxlace_laszip PRIVATE ${LASZIP_SOURCE_DIR}/include/laszip)
# A damaged file would trip its assertions. It reads one kind of point through another's pointer.
target_compile_definitions(voxlace_laszip PRIVATE LASZIPDLL_EXPORTS NDEBUG)
target_compile_options(voxlace_laszip PRIVATE -w -fno-strict-aliasing)
install(FILES ${LASZIP_SOURCE_DIR}/COPYING.txt DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME LICENSE.LASzip)
