# shellcheck shell=bash
# Starts and stops one server on loopback, with all that it has in the folder HOME. Sourced after tools.sh.

PASSWORD=freshet

# PostgreSQL refuses to run as root.
as_server() {
    if [ "$(id -u)" = 0 ]; then (cd / && runuser -u nobody -- "$@"); else "$@"; fi
}

is_listening() {
    (: </dev/tcp/127.0.0.1/"$1") 2>/dev/null
}

# port HOME [NAME]: prints the port kept under this name, choosing a free one the first time.
port() {
    local file=$1/${2:-main}.port
    if [ ! -f "$file" ]; then
        local candidate=$((20000 + RANDOM % 10000))
        while is_listening "$candidate" || grep -qsx "$candidate" "$1"/../*/*.port; do candidate=$((candidate + 1)); done
        mkdir -p "$1"
        echo "$candidate" >"$file"
    fi
    cat "$file"
}

# certify HOME: makes a key and a certificate for the name localhost.
certify() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 -subj /CN=localhost \
        -addext subjectAltName=DNS:localhost -keyout "$1/server.key" -out "$1/server.crt" 2>/dev/null
    chmod 600 "$1/server.key"
}

# start_postgres HOME [SETTINGS]: fills HOME/data unless it has a database. The programs are those in BIN.
start_postgres() {
    local home=$1 number
    number=$(port "$home")
    if [ ! -f "$home/server.crt" ]; then
        echo "$PASSWORD" >"$home/password"
        certify "$home"
        [ "$(id -u)" != 0 ] || chown -R nobody "$home"
    fi
    if [ ! -f "$home/data/PG_VERSION" ]; then
        as_server "$BIN/initdb" -D "$home/data" -U postgres --pwfile="$home/password" -A scram-sha-256 \
            -E UTF8 --locale=C --no-sync >/dev/null
        cat >>"$home/data/postgresql.conf" <<END
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
wal_level = logical
max_replication_slots = 64
max_wal_senders = 64
max_connections = 200
shared_buffers = 512MB
max_wal_size = 8GB
ssl = on
ssl_cert_file = '../server.crt'
ssl_key_file = '../server.key'
${2:-}
END
    fi
    as_server "$BIN/pg_ctl" -D "$home/data" status >/dev/null ||
        as_server "$BIN/pg_ctl" -D "$home/data" -l "$home/log" -o "-p $number" -w start >/dev/null </dev/null ||
        die "PostgreSQL did not start. See $home/log"
}

# The process id may have been given out again, so the command line is checked too.
kafka_is_running() {
    [ -f "$1/pid" ] && ps -ww -o args= -p "$(cat "$1/pid")" | grep -qF "$1/server.properties"
}

# start_kafka HOME CLUSTER_ID [PROPERTIES [FORMAT_OPTION...]]: a lone broker, unless the properties say otherwise.
start_kafka() {
    local home=$1 broker controller
    broker=$(port "$home") controller=$(port "$home" controller)
    if [ ! -f "$home/server.properties" ]; then
        cat >"$home/server.properties" <<END
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:$controller
listeners=PLAINTEXT://127.0.0.1:$broker,CONTROLLER://127.0.0.1:$controller
advertised.listeners=PLAINTEXT://127.0.0.1:$broker
controller.listener.names=CONTROLLER
log.dirs=$home/data/logs
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
${3:-}
END
        java -cp "$LIBS/*" kafka.tools.StorageTool format -t "$2" -c "$home/server.properties" "${@:4}" \
            >"$home/log" 2>&1 || die "could not format Kafka's folder. See $home/log"
    fi
    if ! kafka_is_running "$home"; then
        nohup java -Xmx1g -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -cp "$LIBS/*" kafka.Kafka \
            "$home/server.properties" >>"$home/log" 2>&1 </dev/null &
        echo $! >"$home/pid"
    fi
}

# crash HOME: ends the server with no chance to write anything.
crash() {
    if [ -f "$1/server.properties" ]; then
        if kafka_is_running "$1"; then kill -KILL "$(cat "$1/pid")"; fi
        while kafka_is_running "$1"; do sleep 0.05; done
    else
        as_server "$BIN/pg_ctl" -D "$1/data" -m immediate stop >/dev/null 2>&1 || true
    fi
}
