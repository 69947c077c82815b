FROM python:3.12-slim
WORKDIR /source
COPY . .
# Without torch, which the coordinator never imports.
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
        | grep -v '^torch' > requirements.txt \
    && pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt \
    && pip install --no-cache-dir --no-deps .
RUN useradd --uid 10001 --create-home --home-dir /var/lib/kernelgrove kernelgrove
USER 10001
ENV KERNELGROVE_HOME=/var/lib/kernelgrove
WORKDIR /var/lib/kernelgrove
EXPOSE 8420
CMD ["kernelgrove", "serve", "--host", "0.0.0.0", "--port", "8420"]
