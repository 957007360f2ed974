# filmsarc's HTTP API, for CPUs. docs/production.md says how to build and run it.
FROM python:3.11-slim AS base
ENV PIP_NO_CACHE_DIR=1 HF_HUB_DISABLE_TELEMETRY=1 HF_HOME=/home/filmsarc/cache
RUN useradd --create-home --uid 1000 filmsarc
COPY pyproject.toml requirements-light.txt README.md LICENSE dataset_card.md /source/
COPY modeling_filmsarc /source/modeling_filmsarc
WORKDIR /home/filmsarc
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
# An Inference Endpoint mounts its model at /repository.
ENTRYPOINT ["sh", "-c", "m=model; [ -d /repository ] && m=/repository; exec filmsarc serve $m --host 0.0.0.0 \"$@\"", "sh"]

# With torch, so it also serves a checkpoint that has not been exported.
FROM base AS full
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install torch torchvision --index-url "$TORCH_INDEX"
RUN pip install "/source[serve]"
USER 1000
ARG MODEL=starter
RUN filmsarc export "$MODEL" --int8 --output_dir model && rm -rf "$HF_HOME"

FROM base AS light
RUN pip install --no-compile -r /source/requirements-light.txt && pip install --no-deps /source
COPY --from=full /home/filmsarc/model model
USER 1000
