name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: ~/.cache/ccache
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      - run: .ci/run
        env:
          # The public scans and files are not in the repository, so the tests that read them skip.
          VOXLACE_DATA: none

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz

  # Built from the sdist, which shows that it is complete. Each wheel then runs `voxlace demo`, on a
  # machine without a GPU or its driver.
  wheels:
    needs: sdist
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        kind: [cpu, cuda]
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: sdist
      - if: matrix.kind == 'cuda'
        run: |
          cat >>"$GITHUB_ENV" <<'END'
          CIBW_BEFORE_ALL=dnf config-manager --add-repo https://developer.download.nvidia.com/compute/cuda/repos/rhel8/x86_64/cuda-rhel8.repo && dnf install -y cuda-nvcc-13-0 cuda-cudart-devel-13-0 cuda-cccl-13-0
          CIBW_ENVIRONMENT=CUDACXX=/usr/local/cuda-13.0/bin/nvcc CMAKE_ARGS=-DVOXLACE_CUDA=ON
          END
      - run: pipx run cibuildwheel ./voxlace-*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.kind }}
          path: wheelhouse/*.whl
