#!/usr/bin/env bash
# Runs the bundled tests, examples and benchmarks. Needs an NVIDIA GPU and NVRTC.
set -uo pipefail

usage() {
    cat >&2 <<'END'
usage: run test [FILTER]                  the tests and examples
       run sanitize [FILTER]              the same under compute-sanitizer
       run bench [FILTER] [--json FILE]   the benchmarks
       run soak SECONDS [SEED]            random programs, checked against a model
FILTER picks those whose names contain it.
END
    exit 2
}

here=$(cd "$(dirname "$0")" && pwd)
task=${1:-} filter='' json=''
shift
if [[ $task == soak ]]; then
    [[ $# -le 2 && ${1:-} =~ ^[0-9]+$ && ${2:-} =~ ^[0-9]*$ ]] || usage
    export SOAK_SECONDS=$1 SOAK_SEED=${2:-${SOAK_SEED:-}}
    shift $#
fi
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
tar -xJf "$here/files.tar.xz" -C "$scratch" || exit
# These tests of the soak use no GPU.
skip=(--skip on_the_simulator::)
wrapper=() example_wrapper=() table='' ran=0 status=0

# Adds a line to the table: program, exit status, passed, failed, skipped.
row() {
    local verdict=ok
    (($2 == 0)) || { verdict=FAILED; status=1; }
    ran=$((ran + $3 + $4))
    table+=$(printf '%-28s %6s %6s %7s  %s' "$1" "$3" "$4" "$5" "$verdict")$'\n'
}

count() { grep -c -- "$1" || true; }

# The folder of the package $1, if python3 has it.
package() {
    python3 -c "import importlib.util as u; print(u.find_spec('$1').submodule_search_locations[0])" 2>/dev/null
}

# Runs the command after the name $1 as one check. It exits with 77 if the machine lacks what it needs.
single() {
    [[ $1 == *"$filter"* ]] || return
    "${@:2}" 2>&1
    local code=$?
    if ((code == 77)); then row "$1" 0 0 0 1; else row "$1" "$code" $((code == 0)) $((code != 0)) 0; fi
}

# Runs a command that also finds the cuBLAS and the NCCL of Python's wheels.
with_wheels() {
    local folder path=${LD_LIBRARY_PATH:-}
    for folder in "$(package nvidia)"/{cu13,cublas,nccl}/lib; do
        [[ ! -d $folder ]] || path+=${path:+:}$folder
        # cudarc knows it by no other name.
        [[ ! -f $folder/libnccl.so.2 ]] || ln -sf "$folder/libnccl.so.2" "$scratch/libnccl.so"
    done
    LD_LIBRARY_PATH=$path${path:+:}$scratch "$@"
}

# Starts a command once for each GPU, as a launcher would, with NCCL on loopback.
for_each_gpu() {
    local ranks rank started=() code=0
    ranks=$(nvidia-smi -L 2>/dev/null | count '^GPU')
    ((ranks > 0)) || ranks=1
    for ((rank = 0; rank < ranks; rank++)); do
        RANK=$rank LOCAL_RANK=$rank WORLD_SIZE=$ranks MASTER_ADDR=127.0.0.1 NCCL_SOCKET_IFNAME=lo \
            NCCL_IB_DISABLE=1 "$@" &
        started+=($!)
    done
    for rank in "${started[@]}"; do wait "$rank" || code=$?; done
    return "$code"
}

tiny_gpt2() {
    local folder=$scratch/gpt2/tiny
    "${example_wrapper[@]}" "$scratch/gpt2/gpt2" "$folder" 'The quick brown fox jumps over' --tokens 12 "$@" |
        tee "$scratch/log" && grep -qxFf "$folder/text.txt" "$scratch/log"
}

# Has compare.py do the task $1 with a full-size model.
full_gpt2() {
    package transformers >/dev/null || { echo "Skipped gpt2: python3 has no transformers."; return 77; }
    python3 "$scratch/gpt2/compare.py" "$1" "$scratch/gpt2/gpt2"
}

python_extension() {
    local name=python/test_extension tests=() code all failed skipped
    [[ $name == *"$filter"* ]] || return
    command -v python3 >/dev/null || { row "$name" 0 0 0 1; return; }
    # The others look at which streams are busy, which the sanitizer changes.
    [[ $task != sanitize ]] || tests=(Alone)
    "${wrapper[@]}" python3 "$scratch/python/test_extension.py" -v "${tests[@]}" 2>&1 | tee "$scratch/log"
    code=$?
    all=$(sed -n 's/^Ran \([0-9]*\) test.*/\1/p' "$scratch/log")
    failed=$(sed -n 's/^\(FAIL\|ERROR\): [^ ]* \([^ ]*\).*/\2/p' "$scratch/log" | sort -u | count .)
    skipped=$(count '\.\.\. skipped' <"$scratch/log")
    [[ -n $all ]] || all=1 failed=1
    row "$name" "$code" $((all - failed - skipped)) "$failed" "$skipped"
}

check() {
    local program name code all passed failed
    for program in "$scratch"/test/*; do
        name=test/${program##*/}
        # It uses no GPU, so the sanitizer has nothing to look at.
        [[ $task != sanitize || $name != test/compile ]] || continue
        # It measures the process's memory and its threads' progress, and the sanitizer changes both.
        [[ $task != sanitize || $name != test/soak ]] || continue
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
    for program in "$scratch"/example/*; do
        name=example/${program##*/}
        case $name in
            */cublas) single "$name" with_wheels "${example_wrapper[@]}" "$program" ;;
            # As it starts, NCCL asks about kernels for other GPUs, and those calls of its own fail.
            */nccl) single "$name" with_wheels for_each_gpu "${wrapper[@]}" "$program" ;;
            *) single "$name" "${example_wrapper[@]}" "$program" ;;
        esac
    done
    single bin/cuda-doctor "${wrapper[@]}" "$scratch/bin/cuda-doctor"
    single gpt2/tiny tiny_gpt2
    single gpt2/tiny-eager tiny_gpt2 --eager
    [[ $task == sanitize ]] || single gpt2/full-size full_gpt2 check
    python_extension
    printf '\n%-28s %6s %6s %7s\n%s' "run $task" passed failed skipped "$table"
    ((ran > 0)) || { echo "Nothing ran." >&2; status=1; }
    exit "$status"
}

# Builds the shim $1 for the PyTorch that python3 has, if it has one. The rest are its libraries.
build_torch_shim() {
    local torch cuda=${CUDA_HOME:-/usr/local/cuda}
    torch=$(package torch) &&
        g++ -std=c++20 -O3 -DNDEBUG -shared -fPIC "$scratch/peers/$1.cpp" -o "$scratch/$1.so" \
            -isystem "$torch/include" -isystem "$cuda/include" \
            -L"$torch/lib" -Wl,-rpath,"$torch/lib" -Wl,--no-as-needed -lc10 -lc10_cuda "${@:2}"
}

case $task in
    test) check ;;
    soak) "$scratch/test/soak" --exact random_programs_match_the_model --nocapture ;;
    sanitize)
        sanitizer=$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer) ||
            { echo "compute-sanitizer is not on the PATH; it comes with the CUDA toolkit." >&2; exit 1; }
        # Tests provoke API errors and kernel faults on purpose. A pool would hide overruns.
        wrapper=("$sanitizer" --error-exitcode 1 --target-processes all --report-api-errors no
            --require-cuda-init no)
        # An example is a correct program, so none of its driver calls may fail.
        example_wrapper=("$sanitizer" --error-exitcode 1)
        # The second measures the process's heap, which the sanitizer uses too.
        skip+=(--skip faults --skip memory_flat)
        export CUDA_CORE_MEMORY=direct
        check
        ;;
    bench)
        [[ -z $json ]] || export BENCH_JSON=$json
        if [[ $filter != gpt2 ]]; then
            [[ ! -f $scratch/peers/librmm_shim.so ]] || export BENCH_RMM=$scratch/peers/librmm_shim.so
            ! build_torch_shim torch || export BENCH_TORCH=$scratch/torch.so
            ! build_torch_shim torch_copies -ltorch_cpu -ltorch_cuda ||
                export BENCH_TORCH_COPIES=$scratch/torch_copies.so
            CRITERION_HOME=$scratch "$scratch/bench/peers" --bench --noplot ${filter:+"$filter"} || exit
        fi
        [[ -n $filter && "|$filter|" != *'|gpt2|'* ]] || full_gpt2 bench || (($? == 77))
        ;;
    *) usage ;;
esac
