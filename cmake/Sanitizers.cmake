# AddressSanitizer, UBSan, and the library's and the standard library's assertions. Any finding ends
# the program. Use the build type None: these flags choose the optimisation.
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
add_compile_options(${sanitizers} -g1 -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
add_link_options(${sanitizers})

if(VOXLACE_FUZZ)
  add_compile_options(-O1 -fsanitize=fuzzer-no-link -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
else()
  add_compile_options(-Og)  # It compiles as fast as -O0.
endif()
