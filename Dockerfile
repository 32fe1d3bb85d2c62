# docker build --target serving  --tag rimba-serving:0.1.0 .
# docker build --target training --tag rimba-training:0.1.0 .

FROM python:3.14-slim AS base
ENV PATH=/opt/rimba/bin:$PATH RIMBA_MODELS=/models
RUN useradd --uid 10001 --create-home rimba && install --directory --owner rimba /models

FROM base AS build-serving
ENV UV_COMPILE_BYTECODE=1
WORKDIR /src
COPY pyproject.toml constraints.txt ./
RUN pip install --constraint constraints.txt uv
RUN python -m venv --without-pip /opt/rimba
RUN uv pip install --python /opt/rimba --constraint constraints.txt --group serving
COPY . .
RUN uv pip install --python /opt/rimba --no-deps .

FROM build-serving AS build-training
RUN uv pip install --python /opt/rimba --constraint constraints.txt ".[cluster]"

FROM base AS training
COPY --from=build-training /opt/rimba /opt/rimba
# Mount a volume here to keep the compiled kernels between runs.
ENV NUMBA_CACHE_DIR=/cache
RUN install --directory --mode 1777 /cache
USER 10001
WORKDIR /
ENTRYPOINT ["rimba"]
CMD ["--help"]

FROM base AS serving
COPY --from=build-serving /opt/rimba /opt/rimba
ENV RIMBA_HOST=0.0.0.0 RIMBA_PORT=8000
USER 10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "-m", "rimba.service.monitoring.probe"]
ENTRYPOINT ["rimba"]
CMD ["serve"]
