FROM docker.io/library/python:3.12-slim AS build
RUN python -m venv /opt/kuik
COPY requirements-image.lock /source/
RUN /opt/kuik/bin/pip install --no-cache-dir --no-compile --no-deps -r /source/requirements-image.lock
COPY . /source/
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheels /source \
 && /opt/kuik/bin/pip install --no-cache-dir --no-compile --no-deps /wheels/*.whl
# A process cannot write bytecode, so it would compile whatever has none at each start.
# Unchecked bytecode stays valid even if a builder resets the files' times.
RUN python -m compileall -q -f -j 0 --invalidation-mode unchecked-hash /opt/kuik/lib

FROM docker.io/library/python:3.12-slim
# CNCF distribution, for the bundled registry. kuik is written for 2.8, so a base with another version must not build.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends 'docker-registry=2.8.*' \
 && apt-get clean \
 && rm -rf /var/lib/apt/lists/*
# The base image has no bytecode for the standard library. This leaves out the parts that no process imports.
RUN python -m compileall -q -f -j 0 --invalidation-mode unchecked-hash \
    -x '/(site-packages|test|idlelib|tkinter|turtledemo|lib2to3|pydoc_data|ensurepip)/' /usr/local/lib/python3.*/
ARG REVISION=unknown
ENV KUIK_REVISION=$REVISION PYTHONDONTWRITEBYTECODE=1 PATH=/opt/kuik/bin:$PATH
COPY --from=build /opt/kuik /opt/kuik
USER 65532:65532
ENTRYPOINT ["kuik"]
