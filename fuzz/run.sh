#!/usr/bin/env bash
# Builds the fuzzer and runs its targets, one on each core: run.sh FOLDER SECONDS_EACH [TARGET...]
#
# A target ends after a million inputs, or else after its seconds.
# FOLDER gets the build, and for each target a corpus, a log and any input that failed.
set -euo pipefail
cd "$(dirname "$0")"

out=$1 seconds=$2
shift 2
[[ $seconds =~ ^[1-9][0-9]*$ ]] || { echo "SECONDS_EACH must be a whole number above 0" >&2; exit 2; }
known=$(cd seeds && echo *)
read -ra targets <<<"${*:-$known}"
for target in "${targets[@]}"; do
  [[ " $known " == *" $target "* ]] || { echo "No target is named $target. Choose from: $known" >&2; exit 2; }
done

# Naming the platform keeps the instrumentation out of build scripts and macros.
platform=$(rustc --print host-tuple)
flags=-Cpasses=sancov-module
for option in level=3 inline-8bit-counters pc-table trace-compares; do
  flags+=" -Cllvm-args=-sanitizer-coverage-$option"
done
RUSTFLAGS=$flags "${CARGO:-cargo}" build --workspace --bin fuzzer --features towline-fuzz/libfuzzer \
  --profile fuzz --target "$platform" --target-dir "$out"
fuzzer=$out/$platform/fuzz/fuzzer

run() {
  local target=$1 log=$out/logs/$1.log
  mkdir -p "$out/corpus/$target" "$out/logs" "$out/findings"
  if FUZZ_TARGET=$target "$fuzzer" "$out/corpus/$target" "seeds/$target" -dict="words/$target.dict" \
    -runs=1000000 -max_total_time="$seconds" -max_len=4096 -timeout=20 -rss_limit_mb=1024 \
    -artifact_prefix="$out/findings/$target-" >"$log" 2>&1; then
    awk -v target="$target" '$2 == "DONE" { printf "%-10s clean: %d inputs, %d edges\n", target, substr($1, 2), $4 }' "$log"
  else
    echo "$target FAILED; see $log
$(grep -E -A3 'panicked at|ERROR: libFuzzer' "$log" | cut -c1-400)
Repeat it: FUZZ_TARGET=$target $fuzzer $(sed -n 's/.*Test unit written to //p' "$log")"
    return 1
  fi
}

export -f run
export out seconds fuzzer
# shellcheck disable=SC2016 # The inner shell expands it.
printf '%s\n' "${targets[@]}" | xargs -P "$(nproc)" -n 1 bash -c 'run "$1"' bash
