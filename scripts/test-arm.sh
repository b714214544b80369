#!/usr/bin/env bash
# Cross-compiles the C++ tests for 64-bit Arm and runs them under qemu, so that the NEON kernels are
# tested on an x86 machine. Debian only. Arguments go to GoogleTest.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh arm

# The libraries are unpacked, not installed: installing them would upgrade the system's own.
root=$PWD/build-arm/root
if [[ ! -d $root/usr ]]; then
  mkdir -p "$root/partial"
  for_arm=(-qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 "-oDir::State::Lists=$root"
    "-oDir::Cache=$root" -oAPT::Sandbox::User="$(id -un)")
  apt-get "${for_arm[@]}" update
  (cd "$root" && apt-get "${for_arm[@]}" download libhwy{1,-dev} libg{test,mock}-dev zlib1g{,-dev} liblzf{1,-dev})
  for package in "$root"/*.deb; do dpkg -x "$package" "$root"; done
fi

cmake -S . -B build-arm -G Ninja -DVOXLACE_TESTS=ON -DVOXLACE_CUDA=OFF -DCMAKE_SYSTEM_NAME=Linux \
  -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc "-DCMAKE_PREFIX_PATH=$root/usr" -DZLIB_USE_STATIC_LIBS=ON
cmake --build build-arm --target voxlace_tests
# qemu itself aborts when a forked child starts a thread.
qemu-aarch64 -L /usr/aarch64-linux-gnu -E "LD_LIBRARY_PATH=$root/usr/lib/aarch64-linux-gnu" \
  build-arm/tests/cpp/voxlace_tests --gtest_filter=-Threads.WorkInAForkedChild "$@"
