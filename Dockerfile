# This image, unlike its slim variant, has the C compiler, make and perl that librdkafka and OpenSSL are built with.
FROM rust:1.95.0-trixie AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out && rm -rf target

# The same Debian release as above, so that glibc matches.
FROM debian:13.6-slim
# The slim image has no certificate authorities, and verified TLS needs them.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/ /usr/local/bin/
# Every command looks for freshet.toml here.
WORKDIR /etc/freshet
USER 10001:10001
CMD ["freshet", "--help"]
