//! One poll: all tables in one snapshot of the source, and one transaction of the state file.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use freshet_config::{CaptureConfig, Method};
use freshet_databases::Described;
use freshet_databases::reader::{Listed, Selection};
use freshet_schemas::{Fault, QualifiedName, Result, Row, Shape, Table, Time, Value};
use siphasher::sip::SipHasher13;

use super::store::{Store, Subject};
use super::sweep::Sweep;
use super::window::{Openings, is_higher, is_in_future};
use crate::source::{Inventory, SourceTable, parents_first};
use crate::tables::{Tables, Verdict};

pub(super) struct Poller {
    config: CaptureConfig,
    pub store: Store,
    tables: Option<Tables>,
    /// As of the last poll.
    pub inventory: Option<Inventory>,
    /// Whether a poll has found other tables than the one before, and the stream has not said so yet.
    pub has_notice: bool,
    /// By name, with the listing's id and signature.
    verdicts: HashMap<QualifiedName, ((Option<i64>, String), Verdict)>,
    openings: Openings,
    pub next_poll: Instant,
    next_key_check: Instant,
}

/// What the tables of one poll share.
struct Round {
    number: i64,
    seen: Time,
    settled: Time,
    checks_keys: bool,
    is_news: bool,
}

fn digest(facts: &impl serde::Serialize) -> String {
    format!("{:x}", SipHasher13::new().hash(&serde_json::to_vec(facts).unwrap_or_default()))
}

impl Poller {
    pub fn open(config: &CaptureConfig) -> Result<Self> {
        let (store, now) = (Store::open(&config.polling.state)?, Instant::now());
        let (tables, inventory, has_notice, verdicts, openings) = Default::default();
        let config = config.clone();
        Ok(Self {
            config,
            store,
            tables,
            inventory,
            has_notice,
            verdicts,
            openings,
            next_poll: now,
            next_key_check: now,
        })
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.next_poll
    }

    fn by_timestamp(&self) -> bool {
        self.config.method == Some(Method::Timestamp)
    }

    /// A `thorough` one compares keys whether or not that is due.
    pub async fn poll(&mut self, thorough: bool) -> Result<()> {
        let mut tables = self.poll_and_hold(thorough).await?;
        tables.reader.end().await.map(|()| self.tables = Some(tables))
    }

    /// Gives the poll's snapshot. After an error, the poller must be dropped, which undoes what it has written.
    pub async fn poll_and_hold(&mut self, thorough: bool) -> Result<Tables> {
        let mut tables = match self.tables.take() {
            Some(tables) => tables,
            None => Tables::connect(&self.config).await?,
        };
        self.store.run("begin immediate")?;
        let asked = Time::now();
        let open = if self.by_timestamp() { tables.reader.open_transactions().await? } else { None };
        tables.reader.begin().await?;
        let key_interval = self.config.polling.key_interval;
        let mut round = Round {
            number: self.store.log()?.newest.major + 1,
            seen: Time::now(),
            settled: self.openings.settled_before(asked, open, self.config.polling.overlap),
            checks_keys: key_interval.is_some() && (thorough || Instant::now() >= self.next_key_check),
            is_news: false,
        };
        let (wanted, others) = tables.list().await?;
        let mut inventory = Inventory { others, ..Inventory::default() };
        for (rank, listed) in (1..).zip(parents_first(wanted, |listed| listed)) {
            match self.verdict(&mut tables, &listed).await? {
                Ok(described) => {
                    let enrolment = self.poll_table(&mut tables, &described, rank, &mut round).await?;
                    let listed = Listed { signature: described.signature.clone(), ..listed };
                    inventory.tables.push(SourceTable {
                        listed,
                        enrolment,
                        described: Some(described),
                        is_settled: true,
                    });
                }
                Err(warning) => {
                    inventory.warnings.push(warning);
                    inventory.others.push(listed);
                }
            }
        }
        let names: HashSet<_> = inventory.tables.iter().map(|table| table.listed.name.to_string()).collect();
        self.store.forget(|name| !names.contains(name))?;
        self.store.end_poll(round.number, round.seen, round.is_news)?;
        freshet_schemas::crash_point("poll-after-commit");

        let outline =
            |of: &Inventory| Vec::from_iter(of.tables.iter().map(|one| (one.listed.signature.clone(), one.enrolment)));
        self.has_notice |= self.inventory.as_ref().map(outline) != Some(outline(&inventory));
        (self.inventory, self.next_poll) = (Some(inventory), Instant::now() + self.config.polling.interval);
        if let Some(interval) = key_interval.filter(|_| round.checks_keys) {
            self.next_key_check = Instant::now() + interval;
        }
        Ok(tables)
    }

    async fn verdict(&mut self, tables: &mut Tables, listed: &Listed) -> Result<Verdict> {
        let facts = (listed.id, listed.signature.clone());
        if let Some((_, verdict)) =
            self.verdicts.get(&listed.name).filter(|(own, _)| *own == facts && !facts.1.is_empty())
        {
            return Ok(verdict.clone());
        }
        let sign =
            |described: Described| Described { signature: digest(&(&described.shape, described.id)), ..described };
        let verdict = tables.judge(listed).await?.map(sign);
        self.verdicts.insert(listed.name.clone(), (facts, verdict.clone()));
        Ok(verdict)
    }

    /// The stored subject, or a new one if its rows would no longer compare. True for the latter.
    fn subject(&self, tables: &Tables, described: &Described) -> Result<(Subject, bool)> {
        let table = &*described.shape;
        let columns: Vec<_> =
            table.columns.iter().map(|column| (&column.name, &column.native_type, column.carried)).collect();
        let window = (
            described.id,
            tables.timestamp_column(table),
            tables.deleted_column(table),
            self.config.polling.query(&table.name),
        );
        let recipe = digest(&(columns, &table.key, self.by_timestamp().then_some(window)));
        let Some(mut subject) = self.store.subject(&table.name)?.filter(|subject| subject.recipe == recipe) else {
            return Ok((self.store.enrol(described, recipe)?, true));
        };
        let mut earlier = self.inventory.iter().flat_map(|inventory| &inventory.tables);
        let is_unchanged = earlier.any(|table| table.listed.signature == described.signature);
        if !is_unchanged && self.store.layout(subject.layout)?.1.signature != described.signature {
            subject.layout = self.store.add_layout(described, subject.enrolment)?;
        }
        Ok((subject, false))
    }

    /// Gives the table's enrolment.
    async fn poll_table(
        &mut self,
        tables: &mut Tables,
        described: &Described,
        rank: i64,
        round: &mut Round,
    ) -> Result<i64> {
        let ((mut subject, is_new), table) = (self.subject(tables, described)?, &described.shape);
        let (poll, timestamp) = ((!is_new).then_some(round.number), tables.timestamp_column(table));
        let mut sweep = Sweep { subject: &subject, table, poll, rank, timestamp, is_news: is_new, has_twins: false };
        let mut scan = Scan { store: &mut self.store, tables, now: round.seen, highest: None };
        let floor = subject.window.floor.as_ref();
        scan.rows(&mut sweep, floor).await?;
        // The scan has missed a row whose timestamp is below the floor: it is old, or another's was ahead of its time.
        if floor.is_some() && round.checks_keys && !scan.keys(&mut sweep).await? {
            scan.rows(&mut sweep, None).await?;
        }
        if sweep.has_twins {
            let key = table.key_names().join(", ");
            return Err(Fault::passing(format!(
                "two rows of {} have the same {key}. Set a `key` that is unique",
                table.name
            )));
        }
        round.is_news |= sweep.is_news;
        if let (highest, Some(column)) = (scan.highest, timestamp) {
            subject.window.advance(table.columns[column].kind, highest, round.seen, round.settled);
        }
        self.store.save(&subject).map(|()| subject.enrolment)
    }
}

struct Scan<'a> {
    store: &'a mut Store,
    tables: &'a mut Tables,
    now: Time,
    /// The highest timestamp, if it is above all earlier ones.
    highest: Option<Value>,
}

impl Scan<'_> {
    async fn rows(&mut self, sweep: &mut Sweep<'_>, floor: Option<&Value>) -> Result<()> {
        let table = sweep.table;
        let (timestamp, deleted) = (self.tables.timestamp_column(table), self.tables.deleted_column(table));
        let since = timestamp.map(|column| table.columns[column].name.as_str()).zip(floor);
        self.store.run("delete from seen")?;
        self.tables.select(table, Selection { since, ..Selection::default() }).await?;
        while let rows = self.tables.reader.rows().await?
            && !rows.is_empty()
        {
            check_keys(table, &rows, self.tables.has_declared_key(&table.name))?;
            for (column, row) in rows.iter().filter_map(|row| Some((timestamp?, row))) {
                let (kind, value) = (table.columns[column].kind, &row[column]);
                let highest = self.highest.as_ref().or(sweep.subject.window.highest());
                if is_higher(kind, value, highest) && !is_in_future(kind, value, self.now) {
                    self.highest = Some(value.clone());
                }
            }
            let take = |db: &_, sweep: &mut Sweep, row: &Row| match deleted.is_some_and(|column| row[column].is_set()) {
                true if sweep.keeps_rows() => Ok(()),
                true => sweep.take_deleted(db, row),
                false => sweep.take(db, row),
            };
            self.store.call(|db| rows.iter().try_for_each(|row| take(db, sweep, row)))?;
        }
        if floor.is_none() { self.store.call(|db| sweep.remove_unmet(db)) } else { Ok(()) }
    }

    /// Finds the deleted rows. False if the source has a key that is not stored with its timestamp.
    async fn keys(&mut self, sweep: &mut Sweep<'_>) -> Result<bool> {
        let (table, deleted) = (sweep.table, self.tables.deleted_column(sweep.table));
        let is_read = |column| table.key_indexes().chain(deleted).chain(sweep.timestamp).any(|own| own == column);
        let keys = Shape::new(table.narrowed(is_read));
        let Some(timestamp) = self.tables.timestamp_column(&keys) else { return Ok(false) };
        self.store.run("delete from seen")?;
        self.tables.select(&keys, Selection::default()).await?;
        let mut are_all_stored = true;
        while let rows = self.tables.living_rows().await?
            && !rows.is_empty()
        {
            let take = |db: &_| {
                rows.iter()
                    .try_fold(true, |all, row| Ok(sweep.take_key(db, &keys.key_of(row), &row[timestamp])? && all))
            };
            are_all_stored &= self.store.call(take)?;
        }
        self.store.call(|db| sweep.remove_unmet(db)).map(|()| are_all_stored)
    }
}

fn check_keys(table: &Table, rows: &[Row], is_declared: bool) -> Result<()> {
    let Some(column) = table.key_indexes().find(|&column| rows.iter().any(|row| row[column] == Value::Null)) else {
        return Ok(());
    };
    let remedy = if is_declared { "Set another `key`" } else { "Give that row a value" };
    Err(Fault::passing(format!(
        "a row of {} has NULL in its key `{}`. {remedy}",
        table.name, table.columns[column].name
    )))
}
