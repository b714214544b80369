#!/usr/bin/env bash
# Fuzzes each target in turn: fuzz/run.sh BUILD_FOLDER SECONDS [TARGET...]
# The corpus grows in BUILD_FOLDER/corpus, and an input that fails is left beside it.
set -euo pipefail
build=$1 seconds=$2
shift 2
fuzzer=$build/fuzz/voxlace_fuzz
LSAN_OPTIONS=suppressions=$(dirname "$0")/../cmake/known_leaks.txt
export LSAN_OPTIONS

for target in ${*:-$("$fuzzer")}; do
  mkdir -p "$build/corpus/$target"
  VOXLACE_FUZZ_TARGET=$target "$fuzzer" "$build/corpus/$target" -max_total_time="$seconds" \
    -max_len=16384 -timeout="${TIMEOUT:-10}" -malloc_limit_mb=600 -rss_limit_mb=4096 \
    -artifact_prefix="$build/corpus/$target-" -verbosity=0 -print_final_stats=1
done
