#!/bin/sh
# Runs ortwatch in our image. With no argument it runs the main job, which in the GPU image asks for CUDA by name:
# without a GPU it then says why and exits 1, where it would otherwise measure the CPU and pass.
if [ $# -eq 0 ] && [ "$USE_GPU" = true ]; then
    set -- run --provider cuda
elif [ $# -eq 0 ]; then
    set -- run
fi
exec ortwatch "$@"
