# shellcheck shell=bash
# Builds stand-ins for the official images out of this machine's programs. Sourced by scripts/test-compose.
# Each has the users, folders and defaults of the official image that the example relies on.

MATERIAL=$ROOT/tests/compose
IMAGE=$WORK/image
IMAGE_PATH=/usr/local/bin:/usr/bin

# Copies files and folders to the same place in the image.
add() {
    cp --recursive --dereference --parents --no-preserve=mode,ownership "$@" "$IMAGE"
}

add_libraries_of() {
    local libraries
    mapfile -t libraries < <(ldd "$@" | awk '/\(0x/ && $(NF - 1) ~ /^\// { print $(NF - 1) }' |
        xargs realpath --no-symlinks | sort -u)
    add "${libraries[@]}"
}

# Starts an image with a shell and the few tools that the scripts and health checks call.
begin_image() {
    local program
    mkdir -p "$IMAGE"/{bin,etc,usr/bin,usr/local/bin}
    mkdir -m 1777 "$IMAGE/tmp"
    for program in bash cat chown cp grep id mkdir rm setpriv sh; do
        cp "$(type -P "$program")" "$IMAGE/usr/bin"
        ln -s "/usr/bin/$program" "$IMAGE/bin"
    done
    add_libraries_of "$IMAGE"/usr/bin/* "$BINARIES/freshet"
    add_user root 0
}

add_user() {
    echo "$1:x:$2:$2::/:/bin/bash" >>"$IMAGE/etc/passwd"
    echo "$1:x:$2:" >>"$IMAGE/etc/group"
}

# finish_image TAG INSTRUCTION...
finish_image() {
    local files
    files=$(tar -C "$IMAGE" --numeric-owner --mode=a+rx -c . | docker import -)
    printf '%s\n' "FROM $files" "ENV PATH=$IMAGE_PATH" "${@:2}" | docker build --tag "$1" - >"$WORK/build.log" 2>&1 ||
        die "could not build $1: $(cat "$WORK/build.log")"
    rm -rf "$IMAGE"
}

debian_image() {
    begin_image
    finish_image "$1" 'CMD ["bash"]'
}

# Prints what compiling reads: manifests, Rust files, and the files that those embed.
sources() {
    find . -name Cargo.toml -o -name Cargo.lock -o -name '*.rs'
    grep -rEo --include='*.rs' 'include_(str|bytes)!\("[^"]+' . | sed -E 's|[^/]*:include_.*"||'
}

rust_image() {
    begin_image
    mkdir -p "$IMAGE"/{stand-in/bin,etc/ssl/certs}
    touch "$IMAGE/etc/ssl/certs/ca-certificates.crt"
    cp "$MATERIAL/cargo" "$IMAGE/usr/local/bin"
    cp "$BINARIES"/freshet{,-capture,-staging,-apply} "$IMAGE/stand-in/bin"
    sources >"$IMAGE/stand-in/sources"
    finish_image "$1" 'CMD ["bash"]'
}

postgres_image() {
    local programs=("$PG_BIN"/{createdb,initdb,pg_ctl,pg_dump,pg_isready,postgres,psql}) modules
    modules=("$("$PG_BIN/pg_config" --pkglibdir)"/{dict_snowball,pgoutput,plpgsql}.so)
    begin_image
    add "${programs[@]}" "${modules[@]}" "$("$PG_BIN/pg_config" --sharedir)"
    [ ! -d /usr/share/zoneinfo ] || add /usr/share/zoneinfo/UTC
    add_libraries_of "${programs[@]}" "${modules[@]}"
    ln -s "${programs[@]}" "$IMAGE/usr/local/bin"
    mkdir -p "$IMAGE/usr/lib/postgresql/18/bin"
    [ -e "$IMAGE/usr/lib/postgresql/18/bin/pg_dump" ] || ln -s "$PG_BIN/pg_dump" "$IMAGE/usr/lib/postgresql/18/bin"
    cp "$MATERIAL/postgres-entrypoint" "$IMAGE/usr/local/bin"
    add_user postgres 999
    install -d -o 999 -g 999 "$IMAGE"/var/{lib,run}/postgresql
    mkdir "$IMAGE/docker-entrypoint-initdb.d"
    finish_image "$1" 'ENV PGDATA=/var/lib/postgresql/18/docker' 'VOLUME /var/lib/postgresql' 'STOPSIGNAL SIGINT' \
        'ENTRYPOINT ["postgres-entrypoint"]' 'CMD ["postgres"]'
}

kafka_image() {
    local home extra
    home=$(dirname "$(dirname "$(realpath "$(type -P java)")")")
    begin_image
    # Debian's runtime links to its settings in /etc, and has a few links that lead nowhere.
    find -L "$home"/{bin/java,conf,lib} -type f ! -name '*.zip' -exec cp --dereference --parents -t "$IMAGE" {} +
    add_libraries_of "$home"/bin/java "$home"/lib/{server/libjvm,libzip}.so
    # The compression libraries that Kafka unpacks from its jars ask for these.
    mapfile -t extra < <(ldconfig -p | awk '$1 ~ /^lib(dl|pthread|rt)\.so\.[0-9]/ { print $NF }')
    add "${extra[@]}"
    ln -s "$home/bin/java" "$IMAGE/usr/local/bin"
    add_user appuser 1000
    install -d -o 1000 "$IMAGE"/{etc/kafka/{docker,secrets},mnt/shared/config,opt/kafka/config,var/lib/kafka/data}
    cp -r "$KAFKA_LIBS" "$IMAGE/opt/kafka/libs"
    cp "$MATERIAL/kafka-run" "$IMAGE/etc/kafka/docker/run"
    finish_image "$1" 'USER appuser' 'VOLUME /etc/kafka/secrets /var/lib/kafka/data /mnt/shared/config' \
        'CMD ["/etc/kafka/docker/run"]'
}

# Run in the tree, whose compose.yaml and Dockerfile give the tags.
build_stand_ins() {
    local tag
    for tag in $({ docker compose config --images && awk '$1 == "FROM" { print $2 }' Dockerfile; } | sort -u); do
        case $tag in
        apache/kafka:4.*.*) kafka_image "$tag" ;;
        debian:*.*-slim) debian_image "$tag" ;;
        postgres:18.*) postgres_image "$tag" ;;
        rust:*.*.*) rust_image "$tag" ;;
        freshet-example) ;;
        *) die "there is no stand-in for $tag" ;;
        esac
    done
}
