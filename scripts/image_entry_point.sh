#!/bin/sh
# Runs ortwatch in our image. With no argument it runs the main job, which in the GPU image asks for CUDA by name:
# without a GPU it then says why and exits 1, where it would otherwise measure the CPU and pass.
if [ $# -eq 0 ] && [ "$USE_GPU" = true ]; then
    # Without a driver, ONNX Runtime 1.22 crashes and prints nothing.
    python -c 'import ctypes; ctypes.CDLL("libcuda.so.1")' 2>/dev/null ||
        echo "This container has no NVIDIA driver (libcuda.so.1), so CUDA will fail." \
            "Fix: start it with --gpus all (Podman: --device nvidia.com/gpu=all)." >&2
    set -- run --provider cuda
elif [ $# -eq 0 ]; then
    set -- run
fi
exec ortwatch "$@"
