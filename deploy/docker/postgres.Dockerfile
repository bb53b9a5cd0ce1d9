# Debian's PostgreSQL, for machines that cannot pull the official image. It takes that image's
# POSTGRES_USER and POSTGRES_PASSWORD, and keeps its data in the same place.
ARG BASE
FROM ${BASE}
RUN mkdir /etc/postgresql-common \
    && echo 'create_main_cluster = false' > /etc/postgresql-common/createcluster.conf \
    && apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        -o Dpkg::Options::=--force-confold -o Dpkg::Options::=--force-unsafe-io postgresql-15 >/dev/null \
    && rm -r /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
    && install --directory --owner postgres --mode 700 /var/lib/postgresql/data
COPY start-postgres /usr/local/bin/
ENV PATH=/usr/lib/postgresql/15/bin:${PATH} PGDATA=/var/lib/postgresql/data
USER postgres
STOPSIGNAL SIGINT
CMD ["start-postgres"]
