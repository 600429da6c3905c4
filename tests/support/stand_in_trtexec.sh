#!/bin/sh
# A stand-in for NVIDIA's trtexec, whose images can't be had here. It builds and times nothing. It prints in the format
# of the release in STAND_IN_RELEASE (806 for 8.6), refuses flags as that release would, and misbehaves for models of
# some names. Its calls take STAND_IN_MS, and its pretended GPU goes when NVIDIA_VISIBLE_DEVICES is void.

release=$STAND_IN_RELEASE major=$((STAND_IN_RELEASE / 100)) minor=$((STAND_IN_RELEASE % 100))
command="$0 $*" bracket=
[ "$release" -ge 800 ] && bracket=" [TensorRT v$major${minor}01]"
[ "$release" -ge 1000 ] && bracket=" [TensorRT v${release}01]"
[ "$release" -ge 1004 ] && bracket="$bracket [b43]"

banner() { [ "$release" -lt 501 ] || echo "&&&& $1 TensorRT.trtexec$bracket # $command"; }
say() {
    if [ "$release" -ge 600 ]; then echo "[03/09/2024-11:20:42] [$1] $2"
    elif [ "$release" -ge 501 ]; then echo "[$1] $2"
    else echo "$2"; fi
}
error() { say E "$1" >&2; }
fail() { banner FAILED; exit 1; }
usage() { printf '=== Model Options ===\n  --onnx=<file>               ONNX model\n'; }

has() {
    case $1 in
        --onnx | --verbose | --device) first=400 gone=9999 ;;
        --fp16 | --int8) first=400 gone=1100 ;;
        --workspace | --batch) first=400 gone=1000 ;;
        --shapes | --exportTimes | --warmUp | --useCudaGraph) first=600 gone=9999 ;;
        --explicitBatch | --buildOnly) first=600 gone=1000 ;;
        --memPoolSize) first=804 gone=9999 ;;
        --skipInference) first=806 gone=9999 ;;
        --includeDataTransfers | --noCudaGraph | --noSpinWait) first=1100 gone=9999 ;;
        *) return 1 ;;
    esac
    [ "$release" -ge $first ] && [ "$release" -lt $gone ]
}

banner RUNNING
[ "$1" = --help ] && { usage; exit 0; }
seen=" " warm_up=200
for word; do
    flag=${word%%=*} value=${word#*=}
    if ! has "$flag" || [ "${seen#* "$flag" }" != "$seen" ]; then
        [ "$release" -ge 600 ] || { error "Unknown argument: $word"; fail; }
        usage
        error "Unknown option: $flag ${value#"$flag"}"
        fail
    fi
    seen="$seen$flag "
    case $flag in
        --onnx) model=$value ;;
        --shapes) shapes=$value ;;
        --exportTimes) times=$value ;;
        --warmUp) warm_up=$value ;;
        --workspace) case $value in *[!0-9]*) usage; error stoi; fail ;; esac ;;
    esac
done
given() { [ "${seen#* "$1" }" != "$seen" ]; }

if [ "$NVIDIA_VISIBLE_DEVICES" = void ]; then
    if [ "$release" -lt 702 ]; then
        error "[TRT] CUDA initialization failure with error 35. Please check your CUDA installation"
        exit 139
    fi
    echo "Cuda failure: CUDA driver version is insufficient for CUDA runtime version" >&2
    exit 134
fi
if [ "$release" -ge 702 ]; then
    say I "=== Device Information ==="
    say I "Selected Device: Stand-in GPU"
    say I "Compute Capability: 8.6"
fi

[ -r "$model" ] || { error "Could not open file $model"; fail; }
folder=${model%/*}
find "$folder" -type f | sort | while read -r file; do
    if true 2>/dev/null >>"$file"; then access=writable; else access=read-only; fi
    say I "stand-in sees $access ${file#"$folder"/} of $(wc -c <"$file") bytes"
done

case ${model##*/} in
    crashes.onnx) kill -SEGV $$ ;;
    hangs.onnx) say I "stand-in hangs"; sleep 600 ;;
    floods.onnx) yes "[03/09/2024-11:20:42] [V] [TRT] Tactic: 0x0000000000000000 Time: 0.0123" | head -c 30000000; echo ;;
    too_new_a_gpu.onnx) error "Error[1]: [caskUtils.cpp::trtSmToCask::147] Error Code 1: Internal Error (Unsupported SM: 0x809)"; fail ;;
    too_large.onnx) error "Error[2]: [virtualMemoryBuffer.cpp::resizePhysical::144] Error Code 2: OutOfMemory (no further information)"; fail ;;
    unbuildable.onnx)
        error "Error[10]: [optimizer.cpp::computeCosts::1855] Error Code 10: Internal Error (Could not find any implementation for node Add_0.)"
        error "Engine set up failed"; fail ;;
    fixed.onnx) [ -z "$shapes" ] || { error "Static model does not take explicit shapes"; fail; } ;;
esac

# Round came in 8.2. No release has Einstein, or the standard Det.
for operator in Einstein Det $([ "$release" -lt 802 ] && echo Round); do
    grep -q $operator "$model" || continue
    if [ "$release" -lt 701 ]; then
        printf 'While parsing node number 0 [%s]:\nERROR: ModelImporter.cpp:134 In function parseGraph:\n' $operator
        echo "[8] No importer registered for op: $operator"
    elif [ "$release" -ge 1000 ]; then
        check=FallbackPluginImporter
        reason='[6] creator && "Plugin not found, are the plugin name, version, and namespace correct?"'
        [ $operator = Det ] && check=Det reason="[8] false"
        error "[TRT] ModelImporter.cpp:963: While parsing node number 0 [$operator -> \"y\"]:"
        error "[TRT] ModelImporter.cpp:964: --- Begin node ---
input: \"x\"
op_type: \"$operator\""
        error "[TRT] ModelImporter.cpp:965: --- End node ---"
        error "[TRT] ModelImporter.cpp:968: ERROR: onnxOpCheckers.cpp:819 In function check$check:
$reason"
    else
        say I "[TRT] No importer registered for op: NMS_TRT. Attempting to import as plugin."
        say I "[TRT] Successfully created plugin: NMS_TRT"
        error "[TRT] 3: getPluginCreator could not find plugin: $operator version: 1"
        error "[TRT] ModelImporter.cpp:720: While parsing node number 0 [$operator -> \"y\"]:"
        error "[TRT] ModelImporter.cpp:721: --- Begin node ---"
        error "[TRT] ModelImporter.cpp:722: input: \"x\"
op_type: \"$operator\""
        error "[TRT] ModelImporter.cpp:723: --- End node ---"
        error "[TRT] ModelImporter.cpp:726: ERROR: builtin_op_importers.cpp:4643 In function importFallbackPluginImporter:
[8] Assertion failed: creator && \"Plugin not found, are the plugin name, version, and namespace correct?\""
    fi
    error "Failed to parse onnx file"
    fail
done
if [ "$release" -eq 700 ] && ! given --explicitBatch && ! given --shapes; then
    echo "ERROR: ModelImporter.cpp:457 In function importModel: This version of the ONNX parser only supports explicit batch"
    fail
fi

[ "$release" -ge 800 ] && say I "Engine built in 2.5 sec."
if given --buildOnly || given --skipInference; then banner PASSED; exit 0; fi

ms=${STAND_IN_MS:-2}
if [ "$release" -ge 1100 ] && ! { given --includeDataTransfers && given --noCudaGraph && given --noSpinWait; }; then ms=0.5; fi
if [ "$release" -lt 700 ]; then
    say I "Average over 10 runs is $ms ms (host walltime is $ms ms, 99% percentile time is $ms)."
elif [ "$release" -lt 800 ]; then
    say I "Host Latency"
    say I "median: $ms ms (end to end $ms ms)"
else
    percentiles="percentile(99%) = $ms ms"
    [ "$release" -ge 805 ] && percentiles="percentile(90%) = $ms ms, percentile(95%) = $ms ms, $percentiles"
    say I "Throughput: 500 qps"
    say I "Latency: min = $ms ms, max = $ms ms, mean = $ms ms, median = $ms ms, $percentiles"
fi
if [ -n "$times" ] && [ "$release" -ge 700 ] && [ "${model##*/}" != untimed.onnx ]; then
    # Up to 8.4 the warm-up is there too. Here it is slow, and outnumbers the rest.
    awk -v ms="$ms" -v warm_up="$warm_up" -v first=$((release < 805 ? -30 : 0)) 'BEGIN {
        print "["
        for (call = first; call < 20; call++)
            printf "%s{ \"startComputeMs\" : %g, \"computeMs\" : 1e-01, \"latencyMs\" : %g }\n",
                (call == first ? "  " : ", "), warm_up + call * 5, (call < 0 ? 50 : ms)
        print "]"
    }' >"$times"
fi
[ "${model##*/}" = silent.onnx ] || banner PASSED
[ "${model##*/}" != crashes_at_exit.onnx ] || kill -ABRT $$
