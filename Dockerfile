ARG BUILD_IMAGE=docker.io/library/golang:1.26

FROM ${BUILD_IMAGE} AS build
ARG GOPROXY
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o /out/verifierd ./cmd/verifierd \
 && mkdir -p /out/state && mkdir -m 700 /out/state/data /out/state/keys

FROM scratch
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
