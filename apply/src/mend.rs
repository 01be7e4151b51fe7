//! What `freshet compare` needs of a target: where a table's rows are, and a way to mend them.

use freshet_config::{ApplyConfig, Mode};
use freshet_queue::Cursor;
use freshet_rules::Evaluator;
use freshet_schemas::{
    Change, Column, Fault, Kind, Piece, Position, QualifiedName, Result, Row, RowChange, Shape, Table, Time,
    Transaction,
};

use crate::conflict::Settings;
use crate::executor::Executor;
use crate::target::Control;
use crate::writer::Queueing;
use crate::{Access, ApplyState, Ledger};

/// How a target keeps the rows of one shape.
pub struct Counterpart {
    pub name: QualifiedName,
    pub mode: Mode,
    pub deleted_column: Option<String>,
    /// Indexes into the shape, like `ignored`.
    pub key: Vec<usize>,
    /// The columns that are allowed to differ.
    pub ignored: Vec<usize>,
    /// Whether it holds rows that this apply has not written.
    pub is_shared: bool,
}

impl Ledger {
    pub async fn counterpart(&mut self, config: &ApplyConfig, table: &Shape) -> Result<Counterpart> {
        let name = self.name_of(table);
        let settings = Settings { conflicts: &config.conflicts, table, target_name: &name };
        let mut ignored = settings.uncompared().map_err(Fault::usage)?;
        ignored.extend(
            (0..table.columns.len()).filter(|&index| !table.columns[index].compared || !table.columns[index].carried),
        );
        Ok(Counterpart {
            mode: settings.mode(),
            deleted_column: settings.deleted_column(),
            key: self.target.prepare(table).await?.key.clone(),
            is_shared: settings.shared().unwrap_or(config.is_two_way || self.is_written_by_others(&name).await?),
            ignored,
            name,
        })
    }

    /// The table of checkpoints, for a reader that needs the cursor as of its own snapshot.
    pub fn checkpoints(&self) -> Shape {
        let columns =
            [("apply", "VARCHAR2"), ("state", "CLOB")].map(|(name, own)| Column::new(name, Kind::Text, own)).to_vec();
        Table::new(self.target.own_name("checkpoints"), "", columns, Vec::new()).into()
    }

    pub fn cursor_among(&self, checkpoints: &[Row]) -> Result<Option<Cursor>> {
        let own = checkpoints.iter().find(|row| row[0].as_bytes() == Some(self.owner.as_bytes()));
        Ok(own.map(|row| crate::ledger::parse::<ApplyState>(row, 1)).transpose()?.and_then(|state| state.cursor))
    }
}

/// Writes rows as this apply does, under its tag, but without its rules and handlers.
pub struct Mender<'a>(Executor<'a>);

impl<'a> Mender<'a> {
    pub async fn open(prefix: &str, config: &'a ApplyConfig) -> Result<Self> {
        Ok(Self(Executor::new(config, Ledger::open(prefix, config, Access::Write).await?, Evaluator::default())))
    }

    /// Apply waits from now until `mend` has ended.
    pub async fn begin(&mut self) -> Result<()> {
        self.0.begin_patiently().await
    }

    /// The changes count as having come from the capture `source`. Gives for each why it could not be made, if not.
    pub async fn mend(&mut self, source: &str, changes: Vec<RowChange>) -> Result<Vec<Option<String>>> {
        let transaction = Transaction::new(source, "repair", Position::counter(0), Time::now());
        let piece = |change| Piece {
            transaction: transaction.clone(),
            index: 0,
            last: true,
            changes: vec![Change::Row(change)],
        };
        let ledger = &mut self.0.ledger;
        let (next, open) = (ledger.next_exception_number().await?, ledger.count_open_exceptions().await?);
        let verdicts = self
            .0
            .write(&mut Vec::from_iter(changes.into_iter().map(piece)), Queueing { next, open, most_open: u64::MAX })
            .await?;
        let ledger = &mut self.0.ledger;
        ledger.target.control(Control::Commit).await?;
        let why = |failure: crate::writer::Failure| match failure.waits_for.first() {
            Some(&number) if number < next => {
                format!("the exception {} is about this row. Retry or discard it", ledger.id(number))
            }
            Some(_) => "a row that it depends on could not be mended".to_owned(),
            None => failure.refusal.message,
        };
        Ok(verdicts.into_iter().map(|verdict| verdict.err().map(why)).collect())
    }
}
