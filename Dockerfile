# docker build --target serving  --tag rimba-serving:0.1.0 .
# docker build --target training --tag rimba-training:0.1.0 .

FROM python:3.11-slim AS base
ENV PATH=/opt/rimba/bin:$PATH RIMBA_MODELS=/models
RUN useradd --uid 10001 --create-home rimba && install --directory --owner rimba /models

FROM base AS build-serving
WORKDIR /src
COPY pyproject.toml constraints.txt ./
RUN python -m venv /opt/rimba
RUN pip install --no-cache-dir "pip>=25.1"
RUN pip install --no-cache-dir --constraint constraints.txt --group serving
COPY . .
RUN pip install --no-cache-dir --no-deps .

FROM build-serving AS build-training
RUN pip install --no-cache-dir --constraint constraints.txt ".[cluster]"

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
