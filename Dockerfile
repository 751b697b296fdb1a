ARG BUILD_IMAGE=docker.io/library/golang:1.26

FROM ${BUILD_IMAGE} AS source
ARG GOPROXY
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .

FROM source AS build-attest
RUN CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o /out/attest ./cmd/attest

# The signing sidecar, which --target attest builds.
FROM scratch AS attest
COPY --from=build-attest /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build-attest /out/attest /attest
USER 65532:65532
# Agents call it on loopback. A kubelet and Prometheus need a port on the pod's address.
ENV ATTEST_METRICS_LISTEN=:8473
EXPOSE 8473
HEALTHCHECK --interval=5s --timeout=5s --start-period=30s CMD ["/attest", "health"]
ENTRYPOINT ["/attest"]
CMD ["serve"]

FROM source AS build
RUN CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o /out/verifierd ./cmd/verifierd \
 && mkdir -p /out/state && mkdir -m 700 /out/state/data /out/state/keys

# The verifier. It comes last, so it is the default target.
FROM scratch AS verifierd
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/verifierd /verifierd
# A new volume takes the owner of the directory that it covers.
COPY --from=build --chown=65532:65532 /out/state/ /
USER 65532:65532
# The image holds no PostgreSQL, so it needs VERIFIERD_DATABASE_URL.
ENV VERIFIERD_LISTEN=0.0.0.0:8080 \
    VERIFIERD_DATA_DIR=/data \
    VERIFIERD_REQUIRE_DATABASE_URL=true
EXPOSE 8080
HEALTHCHECK --interval=5s --timeout=5s --start-period=1m CMD ["/verifierd", "health"]
ENTRYPOINT ["/verifierd"]
CMD ["serve"]
