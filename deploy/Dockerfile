# From the root of the checkout:  docker build -f deploy/Dockerfile -t gpu-sum:0.1.0 .
# The image needs no CUDA libraries, only the driver that the container runtime brings in.
# CUDA 13 needs driver 580 and a Turing GPU, or later; for older ones use a CUDA 12 CUDA_IMAGE, and
# see "CUDA versions" in docs/operations.md for CUDAHOSTCXX and CUDAFLAGS.
# RUN_IMAGE must have a C library at least as new as BUILD_IMAGE's.
ARG CUDA_IMAGE=docker.io/nvidia/cuda:13.0.0-devel-ubuntu24.04
ARG BUILD_IMAGE=docker.io/library/gcc:16-trixie
ARG RUN_IMAGE=docker.io/library/debian:trixie-slim

FROM ${CUDA_IMAGE} AS cuda

FROM ${BUILD_IMAGE} AS build
COPY --from=cuda /usr/local/cuda/ /usr/local/cuda/
RUN apt-get update && apt-get install -y --no-install-recommends pipx \
    && pipx install --global 'cmake>=4.4'
# CUDA 13.0 does not work with GCC 16, so nvcc gets Debian's own compiler.
ARG CUDAHOSTCXX=g++-14
ARG CUDAFLAGS
WORKDIR /src
COPY . .
RUN scripts/package && mkdir /out && tar -xf build/packages/*.tar.gz -C /out --strip-components=1

FROM ${RUN_IMAGE}
COPY --from=build /out /opt/gpu-sum
ENV PATH=/opt/gpu-sum/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Totals are saved here when the worker stops.
RUN install -d -o 10001 -g 10001 -m 0700 /var/lib/gpu-sum
ENV STATE_DIRECTORY=/var/lib/gpu-sum
VOLUME /var/lib/gpu-sum
USER 10001:10001
EXPOSE 5757 9757
# Mount the config and its keys in /etc/gpu-sum; deploy/kubernetes/gpu-sum.conf is such a config.
ENTRYPOINT ["gpu-sumd"]
CMD ["--config", "/etc/gpu-sum/gpu-sum.conf"]
