# For CPUs and NVIDIA GPUs: torch's usual Linux build brings CUDA's libraries and Triton, and the host lends its driver.
FROM python:3.12-slim
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt .
RUN useradd --uid 10001 --create-home --home-dir /var/lib/kernelgrove kernelgrove
USER 10001
ENV KERNELGROVE_HOME=/var/lib/kernelgrove NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /var/lib/kernelgrove
CMD ["kernelgrove", "worker"]
