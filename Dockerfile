# This image, unlike its slim variant, has the C compiler, make and perl that librdkafka and OpenSSL are built with.
FROM rust:1.95.0-trixie AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out && rm -rf target

# A mirror's first schema is read with pg_dump, which must not be older than the source. The libraries that it loads go
# to /usr/lib, where the loader looks only for those that the last image lacks.
FROM postgres:18.6-trixie AS client
RUN mkdir -p /out/lib /out/local/bin && cp /usr/lib/postgresql/18/bin/pg_dump /out/local/bin/ && \
    cp $(LD_TRACE_LOADED_OBJECTS=1 /usr/lib/postgresql/18/bin/pg_dump | grep '=>' | grep -o '/[^ ]*') /out/lib/

# The same Debian release as above, so that glibc matches.
FROM debian:13.6-slim
# The slim image has no certificate authorities, and verified TLS needs them.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=client /out/ /usr/
COPY --from=build /out/bin/ /usr/local/bin/
# Every command looks for freshet.toml here.
WORKDIR /etc/freshet
USER 10001:10001
CMD ["freshet", "--help"]
