#!/usr/bin/env bash
# Installs what is missing: scripts/setup.sh [GROUP...]
#
# The compiler, CMake and the C++ libraries are Debian's packages or, where those cannot be
# installed, conda-forge's, in .conda. Each GROUP (test, lint, bench) is one of pyproject.toml's
# dependency groups, and goes into .venv. The tests also get the real spconv to compare with, in a
# folder of its own, and skip that if it cannot be had. The group arm is a cross-compiler and qemu,
# and fuzz is Clang with libFuzzer. oldest-torch is the oldest PyTorch that voxlace supports, in a
# folder of its own. CUDA is never installed, only used if it is there.
set -euo pipefail
cd "$(dirname "$0")/.."

debian=(g++ cmake ninja-build ccache git python3-dev python3-pip python3-venv libhwy-dev
  libcli11-dev nlohmann-json3-dev libfast-float-dev libstb-dev zlib1g-dev libzip-dev liblzf-dev
  libgtest-dev libgmock-dev)
[[ " $* " != *" arm "* ]] || debian+=(g++-aarch64-linux-gnu qemu-user)
[[ " $* " != *" fuzz "* ]] || debian+=(clang-19 libclang-rt-19-dev llvm-19)
# CMake fetches DLPack's header on Debian, whose own is too old, and stb, which conda-forge lacks.
conda=(cxx-compiler "cmake>=3.25" ninja ccache "python=3.12" libhwy cli11 nlohmann_json fast_float
  zlib libzip liblzf dlpack pip gtest gmock)

has() { command -v "$1" >/dev/null; }

install_from_debian() {
  has apt-get || return 1
  local package missing=() as_root=()
  for package in "${debian[@]}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  if ((${#missing[@]})); then
    if ((EUID != 0)); then
      has sudo || return 1
      as_root=(sudo)
    fi
    echo "Installing ${missing[*]}"
    "${as_root[@]}" apt-get update -qq || return 1
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -qq --no-install-recommends "${missing[@]}" || return 1
  fi
  # Releases before Debian 12 have the packages, but older ones than the project needs.
  dpkg --compare-versions "$(dpkg-query -W -f '${Version}' cmake)" ge 3.25
}

install_from_conda() {
  [[ -f .conda/packages && $(<.conda/packages) == "${conda[*]}" ]] && return
  has micromamba || return 1
  micromamba create --yes --quiet --prefix "$PWD/.conda" --override-channels --channel conda-forge \
    "${conda[@]}" || return 1
  echo "${conda[*]}" >.conda/packages
}

install_group() {
  local stamp=".venv/installed-$1"
  cmp -s pyproject.toml "$stamp" && return
  [[ -x .venv/bin/pip ]] || PATH="$PWD/.conda/bin:$PATH" python3 -m venv .venv
  .venv/bin/python -m pip install --quiet "pip>=25.1" # the first to know dependency groups
  .venv/bin/python -m pip install --progress-bar off --group "$1"
  cp pyproject.toml "$stamp"
}

install_real_spconv() {
  local folder=.venv/real-spconv
  cmp -s pyproject.toml "$folder/installed" && return
  rm -rf "$folder" && mkdir "$folder"
  .venv/bin/python -m pip install --quiet --only-binary spconv,cumm --target "$folder" \
    --group spconv && cp pyproject.toml "$folder/installed"
}

install_oldest_torch() {
  local folder=.venv/oldest-torch pin
  pin=$(grep '^oldest-torch' pyproject.toml)
  [[ -f $folder/installed && $(<"$folder/installed") == "$pin" ]] && return
  rm -rf "$folder"
  .venv/bin/python -m pip install --quiet --no-compile --target "$folder" --group oldest-torch
  echo "$pin" >"$folder/installed"
}

if ! { [[ ! -f .conda/packages ]] && install_from_debian; } && ! install_from_conda; then
  echo "Could not install with apt-get or micromamba; going on with what is here." >&2
  echo "The build needs what Debian calls: ${debian[*]}" >&2
fi
for group in "$@"; do
  case $group in
    arm | fuzz) ;;
    oldest-torch) install_group test; install_oldest_torch ;;
    *) install_group "$group" ;;
  esac
  [[ $group != test ]] || install_real_spconv || echo "Going on without the real spconv." >&2
done
