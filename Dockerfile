# filmsarc's service, for CPUs. docs/production.md says how to build and run it.
FROM python:3.11-slim

ENV PIP_NO_CACHE_DIR=1 HF_HUB_DISABLE_TELEMETRY=1 HF_HOME=/home/filmsarc/cache
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install torch torchvision --index-url "$TORCH_INDEX"
COPY pyproject.toml README.md LICENSE dataset_card.md filmsarc_command.py /source/
COPY modeling_filmsarc /source/modeling_filmsarc
RUN pip install "/source[serve]" && useradd --create-home --uid 1000 filmsarc

USER 1000
WORKDIR /home/filmsarc
# The starter goes into the image, so that it starts with no network. Its backbones are then no longer needed.
RUN filmsarc predict --text "Ready" && rm -rf "$HF_HOME/hub" "$HF_HOME/xet"

EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
# An Inference Endpoint mounts its model at /repository.
ENTRYPOINT ["sh", "-c", "[ -d /repository ] && set -- /repository \"$@\"; exec filmsarc serve --host 0.0.0.0 \"$@\"", "sh"]
