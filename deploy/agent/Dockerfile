# The example agent, with the Python SDK. Build it from the repository's root:
#
#   docker build -f deploy/agent/Dockerfile -t fencepost-agent .
ARG BASE=python:3.13-slim

FROM ${BASE}
COPY sdk/python /tmp/sdk
RUN python3 -m pip install --no-cache-dir /tmp/sdk
COPY deploy/agent/agent.py /app/agent.py
RUN chmod -R a+rX /app
USER 65532:65532
ENTRYPOINT ["python3", "/app/agent.py"]
