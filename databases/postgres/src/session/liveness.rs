//! Ends a connection at both ends when one of them has fallen silent, as with a frozen process or a stuck proxy.
//!
//! TCP's keepalives do not notice those, since the other system still answers. So the server is told to end a session
//! that stays idle or takes no data, which frees its locks and its snapshot, and a living process pings it. When a ping
//! goes unanswered, a second connection asks whether the server is merely busy with a long statement.

use std::sync::Weak;

use freshet_schemas::{Error, Result};
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;

use super::driver::Driver;
use super::endpoint::Endpoint;
use crate::sql::query_integer;

/// The number of pings in each span of `silence_timeout`.
const PINGS: u32 = 6;

/// The settings with which the server gives up a silent client. `tcp_user_timeout` ends a session that is blocked in
/// sending, which no other timeout does.
pub(crate) fn server_timeouts(endpoint: &Endpoint) -> String {
    let limit = endpoint.silence_timeout.as_millis();
    format!(
        "set idle_in_transaction_session_timeout = {limit}; set idle_session_timeout = {limit}; \
         set tcp_user_timeout = {limit}"
    )
}

/// Fails unless this server process is at work. Call it after `silence_timeout` without a word from the process.
pub(crate) async fn check_silent_process(endpoint: &Endpoint, process: i32) -> Result<()> {
    if timeout(endpoint.settings.connect_timeout, is_at_work(endpoint, process)).await == Ok(true) {
        return Ok(());
    }
    let silence = endpoint.silence_timeout;
    Err(Error::transient(format!(
        "the connection to {} has passed nothing for {silence:?}, and is given up. Check any proxy on the way",
        endpoint.address(endpoint.host())
    )))
}

async fn is_at_work(endpoint: &Endpoint, process: i32) -> bool {
    let query = format!(
        "select coalesce(wait_event_type not in ('Client', 'Activity'), true)::int
             from pg_catalog.pg_stat_activity where pid = {process}"
    );
    let config = endpoint.settings.for_host(endpoint.host()).config;
    let (client, connection) = match config.connect(endpoint.settings.tls.driver_connector()).await {
        Ok(connected) => connected,
        // A refusal, as for too many connections, shows that the way to the server is open.
        Err(error) => return error.as_db_error().is_some(),
    };
    tokio::select! {
        answer = query_integer(&client, &query) => answer == Ok(Some(1)),
        _ = connection => false,
    }
}

/// Pings the server until the connection has ended, and ends it if it falls silent.
pub(super) async fn monitor(endpoint: Endpoint, client: Weak<Client>, process: i32, mut driver: Driver) {
    let interval = endpoint.silence_timeout / PINGS;
    while timeout(interval, &mut driver.task).await.is_err() {
        // A client that has been dropped leaves its connection open until all its requests have been answered.
        let client = client.upgrade();
        let answer = async {
            match client {
                Some(client) => drop(client.check_connection().await),
                None => {
                    while !driver.task.is_finished() {
                        sleep(interval).await;
                    }
                }
            }
        };
        tokio::select! {
            biased;
            () = answer => {}
            error = silence(&endpoint, process, &driver) => {
                tracing::warn!("{error}");
                return driver.task.abort();
            }
        }
    }
}

/// Returns only if the connection has fallen silent.
async fn silence(endpoint: &Endpoint, process: i32, driver: &Driver) -> Error {
    let mut quiet_intervals = 0;
    loop {
        sleep(endpoint.silence_timeout / PINGS).await;
        quiet_intervals = if driver.has_moved() { 0 } else { quiet_intervals + 1 };
        if quiet_intervals < PINGS {
            continue;
        }
        let verdict = check_silent_process(endpoint, process).await;
        // The statement may have ended just as the question was asked.
        sleep(endpoint.silence_timeout / PINGS).await;
        match verdict {
            Err(error) if !driver.has_moved() => return error,
            _ => quiet_intervals = 0,
        }
    }
}
