# docker build -t ortwatch .                             docker run -v ortwatch:/var/lib/ortwatch ortwatch
# docker build -t ortwatch --build-arg USE_GPU=true .    docker run -v ortwatch:/var/lib/ortwatch --gpus all ortwatch

# Any glibc image whose python3 is 3.11 or newer and has venv.
ARG BASE_IMAGE=python:3.11-slim
ARG USE_GPU=false

FROM ${BASE_IMAGE} AS installer
WORKDIR /source
ENV UV_NO_CACHE=1 UV_PYTHON=/opt/ortwatch/bin/python
COPY constraints.txt ./
COPY scripts/make_venv.sh scripts/
RUN sh scripts/make_venv.sh python3 /opt/uv && python3 -m venv --without-pip /opt/ortwatch

FROM installer AS dependencies
ARG USE_GPU
# By default 1.22.0 for the GPU, and the release in constraints.txt for the CPU.
ARG ORT_VERSION=
ARG CUDA_VERSION=12.8
ARG CUDNN_VERSION=9.20
COPY pyproject.toml ./
# pyproject.toml asks for the GPU wheel, which overwrites the CPU one. An override replaces that requirement.
# A few packages hold files for newer Pythons, so compileall may fail.
RUN set -eu; \
    case "$USE_GPU" in \
    true) \
        echo "onnxruntime-gpu==${ORT_VERSION:-1.22.0}" > overrides.txt; \
        set -- onnxruntime-gpu "nvidia-cudnn-cu${CUDA_VERSION%%.*}==$CUDNN_VERSION.*" \
            "cuda-toolkit[cublas,cudart,cufft,curand,nvjitlink,nvrtc]==$CUDA_VERSION.*" ;; \
    false) \
        echo "onnxruntime-gpu; sys_platform == 'never'" > overrides.txt; \
        set -- "onnxruntime==${ORT_VERSION:-$(sed -n 's/^onnxruntime-gpu==//p' constraints.txt)}" ;; \
    *) echo "USE_GPU is '$USE_GPU', and must be true or false." >&2; exit 1 ;; \
    esac; \
    grep -v '^onnxruntime' constraints.txt > pins.txt; \
    /opt/uv/bin/uv pip install --constraints pins.txt --overrides overrides.txt \
        --requirements pyproject.toml --extra postgres "$@"; \
    cd /opt/ortwatch/lib/python3*/site-packages; \
    find pandas scipy -type d -name tests -prune -exec rm -r {} +; \
    python3 -m compileall -qq -j0 . || true

# Apart from its dependencies, so that a change to ortwatch rebuilds one small layer.
FROM installer AS application
COPY pyproject.toml README.md LICENSE ./
COPY ortwatch ortwatch
RUN /opt/uv/bin/uv pip install --no-deps --compile-bytecode --prefix /application .

FROM ${BASE_IMAGE}
COPY --from=dependencies /opt/ortwatch /opt/ortwatch
# NVIDIA's wheels put their libraries where the loader doesn't look. Group 0 is for platforms that choose the user.
RUN find /opt/ortwatch -type d -path '*/site-packages/nvidia/*/lib' > /etc/ld.so.conf.d/nvidia-wheels.conf \
    && ldconfig \
    && useradd --uid 10001 --home-dir /var/lib/ortwatch ortwatch \
    && install -d -o ortwatch -g 0 -m 775 /var/lib/ortwatch
COPY --from=application /application /opt/ortwatch
COPY scripts/image_entry_point.sh /opt/ortwatch/entry_point.sh
COPY data/models /app/data/models
ARG USE_GPU
ENV USE_GPU=$USE_GPU PATH=/opt/ortwatch/bin:$PATH HOME=/var/lib/ortwatch ORTWATCH_HOME=/var/lib/ortwatch
WORKDIR /app
USER 10001
VOLUME /var/lib/ortwatch
# As a container's first process, Python ignores SIGTERM.
STOPSIGNAL SIGINT
ENTRYPOINT ["sh", "/opt/ortwatch/entry_point.sh"]
CMD []
