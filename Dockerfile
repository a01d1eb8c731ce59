# A base for your own image. See docs/how-to/deployment.md.
ARG PYTHON_IMAGE=python:3.13.7-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
COPY . /source
RUN python -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[dashboard]"

FROM ${PYTHON_IMAGE} AS base
RUN apt-get update \
 && apt-get install --yes --no-install-recommends tini \
 && rm -r /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin apexq
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
WORKDIR /app
USER 10001:10001
# As PID 1, Python would miss a SIGTERM while it starts, and never reap what jobs leave behind.
ENTRYPOINT ["tini", "--"]
CMD ["apexq", "--help"]

# What docker-compose.yml runs. A new volume on /data takes this folder's owner.
FROM base AS example
COPY examples/crm /app/crm
USER root
RUN install --directory --owner 10001 --group 10001 /data
USER 10001:10001

FROM base
