# From the root of the repository: docker build -f deploy/Dockerfile -t apogee .

# Both stages are the same release of Debian, so the binary finds the C library it was linked with.
FROM docker.io/library/rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/source/target,sharing=locked \
    cargo build --release --locked --bin apogee \
    && install -D target/release/apogee /out/apogee \
    && mkdir /out/data

# No shell and no package manager: the C library, root certificates and the user 65532.
FROM gcr.io/distroless/cc-debian12:nonroot
LABEL org.opencontainers.image.title="Apogee" \
      org.opencontainers.image.description="A message broker that speaks Apache RocketMQ's protocol" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /out/apogee /usr/local/bin/apogee
COPY LICENSE /usr/share/doc/apogee/LICENSE
# A new volume takes its owner from this directory.
COPY --from=build --chown=65532:65532 /out/data /var/lib/apogee
USER 65532:65532
ENV APOGEE_BIND=0.0.0.0 APOGEE_DATA=/var/lib/apogee
VOLUME /var/lib/apogee
# Name server, broker and its VIP channel, replication, gRPC, console and metrics.
EXPOSE 9876 10911 10909 10912 8081 8082
HEALTHCHECK --interval=5s --timeout=5s --start-period=10m CMD ["apogee", "probe", "--timeout", "3s"]
ENTRYPOINT ["apogee"]
CMD ["serve"]
