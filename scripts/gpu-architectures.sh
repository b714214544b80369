#!/usr/bin/env bash
# Prints the architectures of this machine's GPUs that nvcc can compile voxlace for, as in "80;90a",
# and says on standard error why it leaves any out. CMake's "native" would lack Hopper's own
# instructions.
set -u

say() { echo "voxlace: $*" >&2; }

command -v nvidia-smi >/dev/null || exit 0
if ! capabilities=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>&1); then
  say "building for the CPU only, since nvidia-smi reports: ${capabilities%%$'\n'*}"
  exit 0
fi
if ! command -v nvcc >/dev/null; then
  say "building for the CPU only, since nvcc is not on the PATH"
  exit 0
fi

# The preprocessor is enough to try the architecture, C++20, the host compiler and the version.
try_nvcc() {
  nvcc -std=c++20 "-arch=sm_$1" -x cu -E -o /dev/null - 2>&1 <<'END'
#if CUDART_VERSION < 12050
#error voxlace needs CUDA 12.5 or later
#endif
END
}

usable=()
for capability in $(tr -d ' \r' <<<"$capabilities" | grep -Ex '[0-9]+\.[0-9]' | sort -u); do
  architecture=${capability/./}
  ((architecture == 90)) && architecture=90a
  if ((${capability%.*} < 8)); then
    say "the GPU of compute capability $capability is too old; 8.0 or later is needed"
  elif ! complaint=$(try_nvcc "$architecture"); then
    say "nvcc cannot compile for the GPU of compute capability $capability:" \
      "$(grep -m1 -E 'error|fatal' <<<"$complaint" || echo "$complaint")"
  else
    usable+=("$architecture")
  fi
done

((${#usable[@]} > 0)) || say "building for the CPU only"
IFS=';'
echo "${usable[*]-}"
