# From the repository root: docker build -f cluster/Dockerfile -t REGISTRY/ad-ray:0.3.0 .
# No CUDA base image: torch's wheels bring CUDA 13, and the host brings the driver.
FROM python:3.14-slim-trixie

# `ray up` needs ssh and rsync, `ray stop` ps, and KubeRay's probes wget. On a GPU, PyTorch compiles
# kernels for some networks as they run, with a C compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

ENV PIP_NO_CACHE_DIR=1
# A layer of its own, so that a change to the code does not fetch gigabytes again.
RUN pip install "ray[data,train,tune,serve]==2.61.0" torch==2.16.0 torchvision==0.29.2

WORKDIR /opt/ad_ray
COPY pyproject.toml README.md LICENSE ./
COPY ad_ray ad_ray
# Repeating the pins makes a conflict fail the build instead of replacing them.
RUN pip install . ray==2.61.0 torch==2.16.0 torchvision==0.29.2
COPY jobs jobs

# 1000 is also the `ubuntu` user of EC2, who owns the token file that `ray up` mounts.
RUN useradd --create-home --uid 1000 --shell /bin/bash ray \
    && install -d -o ray -g ray -m 700 /home/ray/.ray
USER 1000
# `ray up` reads HOME from the image, and otherwise mounts the token under /root.
ENV HOME=/home/ray \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=off
WORKDIR /home/ray
CMD ["bash"]
