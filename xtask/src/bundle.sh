#!/usr/bin/env bash
# Runs the bundled tests, examples and benchmarks. Needs an NVIDIA GPU and NVRTC.
set -uo pipefail

usage() {
    cat >&2 <<'END'
usage: run test [FILTER]                  the tests and examples
       run sanitize [FILTER]              the same under compute-sanitizer
       run bench [FILTER] [--json FILE]   the benchmarks
FILTER picks those whose names contain it.
END
    exit 2
}

here=$(cd "$(dirname "$0")" && pwd)
task=${1:-} filter='' json=''
shift
while (($#)); do
    case $1 in
        --json) [[ $task == bench && $# -ge 2 ]] || usage; json=$2; shift ;;
        -*) usage ;;
        *) [[ -z $filter ]] || usage; filter=$1 ;;
    esac
    shift
done

# Without it, the tests would run on the simulator.
export CUDA_CORE_DRIVER=${CUDA_CORE_DRIVER:-libcuda.so.1}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export CUDA_CORE_CACHE=$scratch/cache
wrapper=() skip=() table='' ran=0 status=0

# Adds a line to the table: program, exit status, passed, failed, skipped.
row() {
    local verdict=ok
    (($2 == 0)) || { verdict=FAILED; status=1; }
    ran=$((ran + $3 + $4))
    table+=$(printf '%-28s %6s %6s %7s  %s' "$1" "$3" "$4" "$5" "$verdict")$'\n'
}

count() { grep -c -- "$1" || true; }

check() {
    local program name code all passed failed
    for program in "$here"/test/*; do
        name=test/${program##*/}
        # It uses no GPU, so the sanitizer has nothing to look at.
        [[ $task != sanitize || $name != test/compile ]] || continue
        all=$("$program" --list "$filter" | count ': test$')
        ((all > 0)) || continue
        # One at a time, since they hold streams back and fill the device.
        "${wrapper[@]}" "$program" --include-ignored --test-threads=1 "${skip[@]}" "$filter" 2>&1 |
            tee "$scratch/log"
        code=$?
        read -r passed failed < <(
            sed -n 's/^test result: .* \([0-9]*\) passed; \([0-9]*\) failed.*/\1 \2/p' "$scratch/log" |
                tail -n 1
        ) || passed=0 failed=$all
        row "$name" "$code" "$passed" "$failed" $((all - passed - failed))
    done
    for program in "$here"/example/* "$here"/bin/cuda-doctor; do
        name=${program#"$here"/}
        [[ $name == *"$filter"* ]] || continue
        "${wrapper[@]}" "$program" 2>&1 | tee "$scratch/log"
        code=$?
        # An example says so that the device lacks what it needs.
        if ((code == 77)); then row "$name" 0 0 0 1; else row "$name" "$code" $((code == 0)) $((code != 0)) 0; fi
    done
    printf '\n%-28s %6s %6s %7s\n%s' "run $task" passed failed skipped "$table"
    ((ran > 0)) || { echo "Nothing ran." >&2; status=1; }
    exit "$status"
}

# Builds the shim $1 for the PyTorch that python3 has, if it has one. The rest are its libraries.
build_torch_shim() {
    local torch cuda=${CUDA_HOME:-/usr/local/cuda}
    torch=$(python3 -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])' 2>/dev/null) &&
        g++ -std=c++20 -O3 -DNDEBUG -shared -fPIC "$here/peers/$1.cpp" -o "$scratch/$1.so" \
            -isystem "$torch/include" -isystem "$cuda/include" \
            -L"$torch/lib" -Wl,-rpath,"$torch/lib" -Wl,--no-as-needed -lc10 -lc10_cuda "${@:2}"
}

case $task in
    test) check ;;
    sanitize)
        sanitizer=$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer) ||
            { echo "compute-sanitizer is not on the PATH; it comes with the CUDA toolkit." >&2; exit 1; }
        # Tests provoke API errors and kernel faults on purpose. A pool would hide overruns.
        wrapper=("$sanitizer" --error-exitcode 1 --target-processes all --report-api-errors no
            --require-cuda-init no)
        # The second measures the process's heap, which the sanitizer uses too.
        skip=(--skip faults --skip memory_flat)
        export CUDA_CORE_MEMORY=direct
        check
        ;;
    bench)
        [[ -z $json ]] || export BENCH_JSON=$json
        [[ ! -f $here/peers/librmm_shim.so ]] || export BENCH_RMM=$here/peers/librmm_shim.so
        ! build_torch_shim torch || export BENCH_TORCH=$scratch/torch.so
        ! build_torch_shim torch_copies -ltorch_cpu -ltorch_cuda ||
            export BENCH_TORCH_COPIES=$scratch/torch_copies.so
        CRITERION_HOME=$scratch "$here/bench/peers" --bench --noplot ${filter:+"$filter"}
        ;;
    *) usage ;;
esac
