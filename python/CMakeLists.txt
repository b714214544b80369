find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3 CONFIG REQUIRED)
include(${PROJECT_SOURCE_DIR}/cmake/DLPack.cmake)

# nanobind's own sources are built in this folder, and are not held to the project's warnings.
get_directory_property(warnings COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(voxlace_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN voxlace ${sources})
target_link_libraries(voxlace_python PRIVATE voxlace::voxlace)
target_include_directories(voxlace_python SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_compile_options(voxlace_python PRIVATE ${warnings})
target_compile_definitions(voxlace_python PRIVATE VOXLACE_PYTHON_VERSION="${PROJECT_VERSION}")

# JAX calls the module through XLA's FFI, whose headers come with jaxlib. A runtime takes handlers
# built with headers as old as its own or older, so a wheel is built with the oldest.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "from importlib.util import find_spec; print(*find_spec('jaxlib').submodule_search_locations)"
  OUTPUT_VARIABLE jaxlib OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(EXISTS "${jaxlib}/include/xla/ffi/api/ffi.h")
  set_source_files_properties(bindings/xla.cpp PROPERTIES COMPILE_DEFINITIONS VOXLACE_XLA
                              COMPILE_OPTIONS "-isystem;${jaxlib}/include")
else()
  message(STATUS "jaxlib was not found: building without voxlace.jax")
endif()

# A framework in the same process has its own copy of the CUDA runtime: export none of ours.
target_link_options(voxlace_python PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)

# Outside a wheel, the module and its stub go beside the sources, for PYTHONPATH=python.
if(SKBUILD)
  set(package ${CMAKE_CURRENT_BINARY_DIR})
else()
  set(package ${CMAKE_CURRENT_SOURCE_DIR}/voxlace)
endif()
set_target_properties(voxlace_python PROPERTIES OUTPUT_NAME _core
                                                LIBRARY_OUTPUT_DIRECTORY $<1:${package}>)
add_custom_command(
  TARGET voxlace_python POST_BUILD
  COMMAND ${Python_EXECUTABLE} -c
          "import sys; sys.path.append(sys.argv.pop(1)); from nanobind.stubgen import main; main()"
          ${package} --quiet --module _core --output-file ${package}/_core.pyi
  VERBATIM)

# In a wheel the package's folder is the prefix, so the library, the command and headers lie in it.
if(SKBUILD)
  set_target_properties(voxlace_python PROPERTIES INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})
  install(TARGETS voxlace_python LIBRARY DESTINATION .)
  install(FILES ${package}/_core.pyi DESTINATION .)
endif()
