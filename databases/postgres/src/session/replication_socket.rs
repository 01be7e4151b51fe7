//! Opens the socket of a replication connection, with the TCP and TLS settings of the ordinary sessions.

use std::fmt::Display;
use std::net::SocketAddr;
use std::pin::Pin;

use bytes::BytesMut;
use freshet_schemas::{Error, Result};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::x509::X509;
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixStream};
use tokio_openssl::SslStream;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;

use super::endpoint::Endpoint;
use super::read_pacer::ReadPacer;

/// About how many bytes are taken from the socket at a time.
pub(super) const READ_SIZE: usize = 256 << 10;

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for T {}

pub(super) struct OpenSocket {
    pub socket: Box<dyn Socket>,
    /// The data that binds a SCRAM login to its TLS session.
    pub binding: Option<Vec<u8>>,
    pub pacer: Option<ReadPacer>,
}

impl OpenSocket {
    fn plain(socket: impl Socket + 'static, pacer: Option<ReadPacer>) -> Self {
        Self {
            socket: Box::new(socket),
            binding: None,
            pacer,
        }
    }
}

pub(super) fn connection_error(error: impl Display) -> Error {
    Error::transient(format!("PostgreSQL's replication connection: {error}"))
}

pub(super) async fn open_socket(endpoint: &Endpoint, config: &Config) -> Result<OpenSocket> {
    let host = endpoint.host();
    let Some(ip) = host.ip else {
        let path = format!("{}/.s.PGSQL.{}", host.name, host.port);
        let socket = UnixStream::connect(path).await.map_err(connection_error)?;
        return Ok(OpenSocket::plain(socket, None));
    };
    let address = SocketAddr::new(ip, host.port);
    let mut socket = connect_tcp(address, config).await.map_err(connection_error)?;
    let pacer = ReadPacer::attach(&socket);
    let mode = config.get_ssl_mode();
    if mode == SslMode::Disable {
        return Ok(OpenSocket::plain(socket, pacer));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await.map_err(connection_error)?;
    match socket.read_u8().await.map_err(connection_error)? {
        b'S' => {
            let settings = &endpoint.settings.tls;
            let tls = settings.connector.configure().and_then(|tls| {
                tls.verify_hostname(settings.verify_hostname)
                    .use_server_name_indication(settings.sends_hostname)
                    .into_ssl(&host.name)
            });
            // Each change is a record of its own, for which OpenSSL would make two system calls.
            let socket = BufReader::with_capacity(READ_SIZE, socket);
            let mut socket = tls
                .and_then(|tls| SslStream::new(tls, socket))
                .map_err(connection_error)?;
            Pin::new(&mut socket).connect().await.map_err(connection_error)?;
            let binding = socket
                .ssl()
                .peer_certificate()
                .and_then(|certificate| fingerprint(&certificate));
            Ok(OpenSocket {
                socket: Box::new(socket),
                binding,
                pacer,
            })
        }
        _ if mode == SslMode::Prefer => Ok(OpenSocket::plain(socket, pacer)),
        _ => Err(connection_error(
            "the server does not offer TLS, which the address requires",
        )),
    }
}

async fn connect_tcp(address: SocketAddr, config: &Config) -> std::io::Result<TcpStream> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_user_timeout(config.get_tcp_user_timeout().copied())?;
    if config.get_keepalives() {
        let keepalive = socket2::TcpKeepalive::new()
            .with_time(config.get_keepalives_idle())
            .with_interval(config.get_keepalives_interval().unwrap_or_default())
            .with_retries(config.get_keepalives_retries().unwrap_or_default());
        socket2::SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
    }
    Ok(socket)
}

/// Hashes the certificate as it was signed, but with nothing weaker than SHA-256, as RFC 5929 asks.
fn fingerprint(certificate: &X509) -> Option<Vec<u8>> {
    let signed_with = certificate
        .signature_algorithm()
        .object()
        .nid()
        .signature_algorithms()?
        .digest;
    let hash = if [Nid::MD5, Nid::SHA1].contains(&signed_with) {
        Nid::SHA256
    } else {
        signed_with
    };
    Some(certificate.digest(MessageDigest::from_nid(hash)?).ok()?.to_vec())
}
