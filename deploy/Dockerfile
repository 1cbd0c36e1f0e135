# From the repository's root: docker build -f deploy/Dockerfile --target cpu -t shardline:cpu .

FROM python:3.11-slim AS wheels
WORKDIR /source
COPY . .
RUN pip wheel --no-cache-dir --no-deps --wheel-dir wheels .

# The flows, with the runners and pretrained backbones.
FROM python:3.11-slim AS cpu
WORKDIR /opt/shardline
COPY --from=wheels /source/wheels wheels
COPY pins.txt .
RUN pip install --no-cache-dir -c pins.txt "$(echo wheels/shardline-*.whl)[backbones,dask,gcp]"
RUN useradd --create-home shardline
USER shardline
WORKDIR /home/shardline
ENV DO_NOT_TRACK=1 PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false
# Prefect's server copies its UI into site-packages by default, where this user cannot write.
ENV PREFECT_SERVER_UI_STATIC_DIRECTORY=/home/shardline/prefect-ui
CMD ["shardline", "--help"]

# The same with NVIDIA's libraries. The driver comes from the host.
FROM cpu AS gpu
USER root
RUN pip install --no-cache-dir -c /opt/shardline/pins.txt "$(echo /opt/shardline/wheels/shardline-*.whl)[gpu]"
USER shardline
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and leaves it to the image to look.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=/usr/local/nvidia/bin:$PATH

# For Dataflow, Flink and Spark: neither TensorFlow nor Prefect.
FROM apache/beam_python3.11_sdk:2.79.0 AS beam-worker
WORKDIR /opt/shardline
COPY --from=wheels /source/wheels wheels
COPY pins.txt deploy/worker-requirements.txt ./
RUN pip install --no-cache-dir -c pins.txt -r worker-requirements.txt
RUN pip install --no-cache-dir --no-deps wheels/shardline-*.whl
