# See docs/containers.md.
FROM debian:12-slim AS build
WORKDIR /src
COPY scripts/packages.sh scripts/packages.txt scripts/
RUN apt-get update && apt-get install -y --no-install-recommends make && scripts/packages.sh install build
COPY . .
RUN make -j"$(nproc)" install DESTDIR=/out

FROM debian:12-slim
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates curl tzdata libcjson1 libcurl4 libglib2.0-0 libgnutls30 libmicrohttpd12 libnettle8 libpq5 \
        libsqlite3-0 libsystemd0 libyaml-0-2 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/taskd --shell /usr/sbin/nologin taskd \
    && install -d -o taskd -g taskd -m 700 /var/lib/taskd
COPY --from=build /out/ /
ENV SERVER_ADDRESS=0.0.0.0 TASKD_STATE_DIR=/var/lib/taskd LANG=C.UTF-8
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /etc/taskd
VOLUME /var/lib/taskd
EXPOSE 8080
HEALTHCHECK --start-period=1m CMD ["curl", "-fsS", "http://127.0.0.1:8080/actuator/health/readiness"]
ENTRYPOINT ["taskd"]
CMD ["serve", "--config", "/etc/taskd/"]
