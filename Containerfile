# podman build -t labform:0.1.0 .      or      docker build -f Containerfile -t labform:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --profile packaged --locked --no-default-features

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates libssl3 zlib1g \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/packaged/labform /usr/local/bin/labform
USER 65532:65532
ENV HOME=/tmp
EXPOSE 8080
ENTRYPOINT ["labform"]
