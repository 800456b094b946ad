#!/bin/sh
# Builds and tests the library on two CUDA versions. Arguments go to `cudaimg each`.
set -eu
cd "$(dirname "$0")"
cudaimg each 13.0 13.5 --recipe cudaimg.toml --locked "$@" -- sh -ec '
  cmake -S . -B build
  cmake --build build
  ctest --test-dir build --output-on-failure'
