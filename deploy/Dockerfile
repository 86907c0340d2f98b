# From the repository's root:
#
#   docker build -f deploy/Dockerfile -t sluice .                     the static gateway
#   docker build -f deploy/Dockerfile -t sluice:full --target full .  with `dev` and `emulator`

FROM --platform=$BUILDPLATFORM golang:1.26-bookworm AS build-gateway
ARG TARGETOS TARGETARCH VERSION
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o /out/sluice ./cmd/sluice \
    && install -d -m 770 /out/lib/sluice

FROM golang:1.26-bookworm AS build-full
ARG VERSION
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=1 go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o /out/sluice ./cmd/sluice \
    && install -d -m 770 /out/lib/sluice

# The data folder is its group's, so the image also runs as ANY_UID:65532.

FROM gcr.io/distroless/cc-debian12:nonroot AS full
COPY --from=build-full /out/sluice /usr/local/bin/sluice
COPY --from=build-full --chown=65532:65532 /out/lib /var/lib
USER 65532:65532
EXPOSE 8470
VOLUME /var/lib/sluice
ENTRYPOINT ["/usr/local/bin/sluice"]
CMD ["serve", "--config", "/etc/sluice/sluice.yaml", "--listen", ":8470", "--data", "/var/lib/sluice"]

FROM gcr.io/distroless/static-debian12:nonroot AS gateway
COPY --from=build-gateway /out/sluice /usr/local/bin/sluice
COPY --from=build-gateway --chown=65532:65532 /out/lib /var/lib
USER 65532:65532
EXPOSE 8470
VOLUME /var/lib/sluice
ENTRYPOINT ["/usr/local/bin/sluice"]
CMD ["serve", "--config", "/etc/sluice/sluice.yaml", "--listen", ":8470", "--data", "/var/lib/sluice"]
