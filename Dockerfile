# One image for the shuffler, the analyzer and every command.
ARG BASE=python:3.11-slim-bookworm
ARG RUST_BASE=rust:1.93-slim-bookworm

# The extension is compiled here, unless deploy/docker/wheels has its wheel already.
FROM ${RUST_BASE} AS native
COPY deploy/docker/wheels /wheels
COPY native /native
RUN test -e /wheels/rrproto_native-*.whl \
    || { apt-get update -qq && apt-get install -qqy --no-install-recommends python3-pip \
    && pip wheel --quiet --no-deps --wheel-dir /wheels /native; }

FROM ${BASE} AS empty
# "--no-index --find-links /wheels" builds from deploy/docker/wheels, with no network.
ARG PIP_OPTIONS=""
ENV INSTALL="/opt/rrproto/bin/pip install --quiet --no-cache-dir ${PIP_OPTIONS}"
WORKDIR /source
RUN python -m venv /opt/rrproto
COPY deploy/docker/wheels /wheels

# Apart from the package, so that a change to the source leaves this layer alone.
FROM empty AS dependencies
COPY pyproject.toml deploy/docker/requirements.py ./
RUN python requirements.py pyproject.toml > requirements.txt \
    && $INSTALL --no-compile --requirement requirements.txt \
    && find /opt/rrproto/lib/*/site-packages/scipy -name tests -prune -exec rm -r {} + \
    && python -m compileall -qq -j 0 /opt/rrproto/lib
COPY --from=native /wheels/rrproto_native-*.whl /native/
# rrproto would do without an extension that does not load, so that is checked here.
RUN $INSTALL /native/*.whl && /opt/rrproto/bin/python -c 'import rrproto_native.encryption'

FROM empty AS package
COPY . .
RUN $INSTALL --no-deps --no-warn-script-location --root /package .

FROM ${BASE}
RUN useradd --uid 10001 --home-dir /data --shell /usr/sbin/nologin rrproto \
    && install --directory --owner rrproto --group rrproto --mode 700 /data /data-store
USER 10001:10001
WORKDIR /data
ENV PATH=/opt/rrproto/bin:${PATH} \
    RRPROTO_CONFIG=/data/config.toml \
    RRPROTO_METRICS_LISTEN=127.0.0.1:9464
# The relay has no port for metrics, and is given RRPROTO_PROBES_LISTEN.
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["python", "-S", "-c", \
    "import http.client as h, os; c = h.HTTPConnection(os.getenv('RRPROTO_PROBES_LISTEN', os.environ['RRPROTO_METRICS_LISTEN'])); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["rrproto"]
CMD ["--help"]
COPY --from=dependencies /opt/rrproto /opt/rrproto
COPY --from=package /package /
