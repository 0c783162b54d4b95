# The `fencepost` binary, run as a sidecar by default. Build it from the repository's root:
#
#   docker build -f deploy/Dockerfile -t fencepost .
#
# BUILDER needs Rust and a C compiler. BASE needs a glibc at least as new as the builder's.
ARG BUILDER=rust:1.95-bookworm
ARG BASE=debian:bookworm-slim

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package fencepost --bin fencepost \
    && install -D target/release/fencepost /out/usr/local/bin/fencepost \
    && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt

FROM ${BASE}
COPY --from=build /out/ /
USER 65532:65532
EXPOSE 7411 7412
ENTRYPOINT ["/usr/local/bin/fencepost"]
CMD ["sidecar"]
