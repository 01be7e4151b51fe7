//! From a URL to a session whose settings make values read and print the same on every server.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use freshet_config::{Badge, PostgresAddress};
use freshet_schemas::{Fault, Result};
use openssl::error::ErrorStack;
use openssl::ssl::{SslConnector, SslFiletype, SslMethod, SslVerifyMode};
use percent_encoding::percent_decode_str;
use postgres_openssl::MakeTlsConnector;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config};

use super::{fault, literal};

const OLDEST_VERSION: i32 = 140_000;
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const KEEPALIVE: Duration = Duration::from_secs(15);
pub(super) const KEEPALIVE_RETRIES: u32 = 3;
/// Keepalives are not sent while data waits to be acknowledged, which the system would try for a quarter of an hour.
const UNACKNOWLEDGED_LIMIT: Duration = Duration::from_secs(60);

/// With nothing else on the path, the server qualifies every name that it prints.
pub const QUALIFYING: &str = "set search_path = pg_catalog";

/// Values travel as text, so every setting that shapes a value's text is fixed, at both ends and in triggers.
pub const VALUE_SETTINGS: &str = "set datestyle = 'ISO, YMD' set intervalstyle = 'iso_8601' set timezone = 'UTC' \
    set extra_float_digits = 3 set bytea_output = 'hex' set lc_monetary = 'C' set quote_all_identifiers = off";

const OTHER_SETTINGS: &str = "
    set xmloption = 'content'; set array_nulls = on;
    set standard_conforming_strings = on; set row_security = off;
    set default_transaction_isolation = 'read committed'; set jit = off; set client_min_messages = 'error';
    set tcp_keepalives_idle = 15; set tcp_keepalives_interval = 15; set tcp_keepalives_count = 3;
    select pg_catalog.set_config(name, '0', false) from pg_catalog.pg_settings where name in
        ('statement_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout', 'idle_session_timeout')";

#[derive(Clone)]
pub struct Endpoint {
    pub(super) config: Config,
    pub(super) tls: SslConnector,
    pub(super) verify_hostname: bool,
    badge: Option<Badge>,
}

pub struct Session {
    pub client: Client,
    /// As `server_version_num` gives it.
    pub version: i32,
}

impl Endpoint {
    /// Takes libpq's `sslmode`, `sslrootcert`, `sslcert` and `sslkey`. Their files are relative to `folder`.
    pub fn parse(PostgresAddress { url, folder, badge }: &PostgresAddress, application: &str) -> Result<Self> {
        let wrong = |problem: &str| Fault::usage(format!("the PostgreSQL URL is wrong: {problem}"));
        let url = url.reveal();
        if url.matches('@').count() > 1 {
            return Err(wrong("it has two `@`. In a password write %40, or take the password from a ${VARIABLE}"));
        }
        let after_credentials = url.find('@').unwrap_or(0);
        let (address, query) =
            url.split_at(url[after_credentials..].find('?').map_or(url.len(), |at| after_credentials + at));
        let (mut ssl, mut others) = (HashMap::new(), Vec::new());
        for option in query.trim_start_matches('?').split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=') {
                Some((name @ ("sslmode" | "sslrootcert" | "sslcert" | "sslkey"), value)) => {
                    ssl.insert(name, percent_decode_str(value).decode_utf8_lossy().into_owned());
                }
                _ => others.push(option),
            }
        }
        let rest = if others.is_empty() { address.to_owned() } else { format!("{address}?{}", others.join("&")) };
        let mut config: Config = rest.parse().map_err(|error| wrong(&fault(error).message))?;
        if config.get_hosts().len() != 1 || config.get_user().is_none() {
            return Err(wrong("it must name a user and one host, as in postgres://USER:PASSWORD@HOST/DATABASE"));
        }

        let mode = ssl.get("sslmode").map_or("prefer".to_owned(), |mode| mode.to_lowercase());
        let (ssl_mode, verify) = match mode.as_str() {
            "disable" => (SslMode::Disable, false),
            "allow" | "prefer" => (SslMode::Prefer, false),
            "require" => (SslMode::Require, ssl.contains_key("sslrootcert")),
            "verify-ca" | "verify-full" => (SslMode::Require, true),
            _ => return Err(wrong("sslmode must be disable, prefer, require, verify-ca or verify-full")),
        };
        config
            .ssl_mode(ssl_mode)
            .keepalives_idle(KEEPALIVE)
            .keepalives_interval(KEEPALIVE)
            .keepalives_retries(KEEPALIVE_RETRIES);
        if config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(UNACKNOWLEDGED_LIMIT);
        }
        if config.get_application_name().is_none() {
            config.application_name(application);
        }
        let tls = connector(&ssl, folder, verify).map_err(|error| {
            wrong(&format!("the files of sslrootcert, sslcert and sslkey must be readable PEM files ({error})"))
        })?;
        Ok(Self { config, tls, verify_hostname: mode == "verify-full", badge: badge.clone() })
    }

    /// What each connection runs first. A badge is a shared advisory lock, which all users can see and none waits for.
    pub(super) fn settings(&self) -> String {
        let wear = |Badge { entry, attempt }: &Badge| {
            format!("; select pg_catalog.pg_advisory_lock_shared(pg_catalog.hashtext({}), {attempt})", literal(entry))
        };
        let badge = self.badge.as_ref().map(wear).unwrap_or_default();
        format!("{}; {OTHER_SETTINGS}{badge}", VALUE_SETTINGS.replace(" set ", "; set "))
    }

    /// Ends the connections of the entry's other attempts, which may hold a slot, locks or a snapshot.
    pub async fn end_predecessors(&self, client: &Client) -> Result<()> {
        const END: &str = "
            select pg_terminate_backend(pid) from (
                select pid from pg_locks l join pg_stat_activity a using (pid)
                where locktype = 'advisory' and objsubid = 2 and classid = hashtext($1)::oid and objid <> $2::int4::oid
                  and datname = current_database() and usename = current_user offset 0) others";
        let Some(Badge { entry, attempt }) = &self.badge else { return Ok(()) };
        if let ended @ 1.. = client.execute(END, &[entry, attempt]).await.map_err(fault)? {
            tracing::info!("ended the database connections that an earlier run had left: {ended}");
        }
        Ok(())
    }

    pub(super) fn port(&self) -> u16 {
        self.config.get_ports().first().copied().unwrap_or(5432)
    }

    pub(super) fn place(&self) -> String {
        let host = match &self.config.get_hosts()[0] {
            Host::Tcp(name) => name.clone(),
            Host::Unix(folder) => folder.display().to_string(),
        };
        format!("connecting to {host}:{}/{}", self.port(), self.config.get_dbname().unwrap_or_default())
    }

    pub(super) async fn within_timeout<T>(&self, connecting: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let silent = |_| Err(Fault::passing(format!("no answer within {limit:?}. Check the host and the port")));
        tokio::time::timeout(limit, connecting).await.unwrap_or_else(silent).map_err(|fault| fault.at(self.place()))
    }

    pub async fn connect_qualifying(&self) -> Result<Session> {
        let session = self.connect().await?;
        session.client.batch_execute(QUALIFYING).await.map_err(fault)?;
        Ok(session)
    }

    pub async fn connect(&self) -> Result<Session> {
        let (mut tls, verify_hostname) = (MakeTlsConnector::new(self.tls.clone()), self.verify_hostname);
        tls.set_callback(move |connection, _| {
            connection.set_verify_hostname(verify_hostname);
            Ok(())
        });
        self.within_timeout(async {
            let (client, connection) = self.config.connect(tls).await.map_err(fault)?;
            let version = connection.parameter("server_version").unwrap_or_default().to_owned();
            tokio::spawn(connection);
            let number = client.query_one("select pg_catalog.current_setting('server_version_num')::int", &[]);
            let number = number.await.map_err(fault)?.get(0);
            if number < OLDEST_VERSION {
                return Err(Fault::fatal(format!("this is PostgreSQL {version}, and Freshet needs 14 or later")));
            }
            client.batch_execute(&self.settings()).await.map_err(fault)?;
            Ok(Session { client, version: number })
        })
        .await
    }
}

fn connector(ssl: &HashMap<&str, String>, folder: &Path, verify: bool) -> Result<SslConnector, ErrorStack> {
    let mut builder = SslConnector::builder(SslMethod::tls_client())?;
    match ssl.get("sslrootcert").filter(|file| *file != "system") {
        _ if !verify => builder.set_verify(SslVerifyMode::NONE),
        Some(file) => {
            // Only this authority, not the system's as well.
            builder.set_cert_store(openssl::x509::store::X509StoreBuilder::new()?.build());
            builder.set_ca_file(folder.join(file))?;
        }
        // The OpenSSL that is built in does not know where this system keeps its authorities.
        None => openssl_probe::probe().cert_file.map_or(Ok(()), |file| builder.set_ca_file(file))?,
    }
    if let Some(file) = ssl.get("sslcert") {
        builder.set_certificate_chain_file(folder.join(file))?;
    }
    if let Some(file) = ssl.get("sslkey") {
        builder.set_private_key_file(folder.join(file), SslFiletype::PEM)?;
    }
    Ok(builder.build())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Endpoint> {
        Endpoint::parse(&PostgresAddress::new(url, Path::new("")), "freshet")
    }

    #[test]
    fn libpq_options_are_understood() {
        let endpoint = parse("postgres://u:a?b/c%40@db:6432/shop?sslmode=verify-full&connect_timeout=3").unwrap();
        assert_eq!(endpoint.config.get_password(), Some(b"a?b/c@".as_slice()));
        assert_eq!(endpoint.config.get_ssl_mode(), SslMode::Require);
        assert_eq!(endpoint.config.get_connect_timeout(), Some(&Duration::from_secs(3)));
        assert_eq!(endpoint.place(), "connecting to db:6432/shop");
    }

    #[test]
    fn a_wrong_url_is_refused_without_its_password() {
        for url in [
            "postgres://u:hunter2@x@db/shop",
            "postgres://u:hunter2@db:port/shop",
            "postgres://u:hunter2/shop",
            "postgres://u:hunter2@a,b/shop",
            "postgres://u:hunter2@db/shop?sslmode=always",
            "postgres://u:hunter2@db/shop?sslmode=require&sslrootcert=missing.pem",
        ] {
            let fault = parse(url).err().unwrap();
            assert!(fault.message.contains("URL is wrong") && !fault.message.contains("hunter2"), "{fault}");
        }
    }
}
