file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/backends/no_cuda/")

if(VOXLACE_SHARED)
  add_library(voxlace SHARED ${sources})
  # It exports its own namespace and nothing else, least of all its copy of the CUDA runtime.
  set_target_properties(voxlace PROPERTIES CXX_VISIBILITY_PRESET default
                                           CUDA_VISIBILITY_PRESET default)
  target_compile_options(voxlace PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)
  target_link_options(voxlace PRIVATE LINKER:-Bsymbolic-functions
                      LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
else()
  add_library(voxlace STATIC ${sources})
endif()
add_library(voxlace::voxlace ALIAS voxlace)
target_compile_features(voxlace PUBLIC cxx_std_20)
target_include_directories(voxlace PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE .)
target_link_libraries(voxlace PRIVATE Threads::Threads ${CMAKE_DL_LIBS} ${LIBZIP_LIBRARY})
voxlace_use(hwy::hwy hwy::hwy_contrib FastFloat::fast_float nlohmann_json::nlohmann_json stb::stb
            libzip::zip ZLIB::ZLIB voxlace_laszip)
voxlace_embed_models(voxlace)
# Results must not depend on which multiplications the compiler chose to fuse.
target_compile_options(voxlace PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)
# For `omp simd` alone: no OpenMP runtime is linked.
set_source_files_properties(backends/cpu/balls.cpp backends/cpu/microkernels.cpp
                            PROPERTIES COMPILE_OPTIONS -fopenmp-simd)
# GCC would keep a branch for each comparison of floats and each square root. No value changes.
set_source_files_properties(
  backends/cpu/array_math.cpp backends/cpu/arrays.cpp backends/cpu/backend.cpp
  backends/cpu/cells.cpp backends/cpu/pooling.cpp
  PROPERTIES COMPILE_OPTIONS "-fno-trapping-math;-fno-math-errno")

if(LZF_SOURCE_DIR)
  set(lzf_sources ${LZF_SOURCE_DIR}/lzf_c.c ${LZF_SOURCE_DIR}/lzf_d.c)
  target_sources(voxlace PRIVATE ${lzf_sources})
  # A cleared hash table makes the same points give the same file.
  set_source_files_properties(${lzf_sources} PROPERTIES COMPILE_OPTIONS
                              "-w;-DINIT_HTAB=1;-fno-sanitize=alignment")
else()
  target_link_libraries(voxlace PRIVATE ${LZF_LIBRARY})
endif()
set_source_files_properties(io/compression.cpp ${lzf_sources} PROPERTIES INCLUDE_DIRECTORIES
                            ${LZF_INCLUDE_DIR})
set_source_files_properties(io/points/laszip.cpp PROPERTIES COMPILE_OPTIONS
  "-isystem${LASZIP_SOURCE_DIR}/dll;-isystem${LASZIP_SOURCE_DIR}/src;-isystem${LASZIP_SOURCE_DIR}/include/laszip")

if(VOXLACE_CUDA)
  file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS *.cu)
  target_sources(voxlace PRIVATE ${cuda_sources})
  target_compile_options(voxlace PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>)
  target_link_libraries(voxlace PRIVATE $<INSTALL_INTERFACE:CUDA::cudart_static>)
else()
  target_sources(voxlace PRIVATE backends/no_cuda/backend.cpp)
endif()
