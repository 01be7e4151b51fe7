//! Keeps a transaction that could not be applied: all its changes as records, and a report as JSON.

use freshet_schemas::{Change, Piece, Result, Time, Transaction, json};
use serde_json::{Map, Value as Json, json};

use crate::ledger::Ledger;
use crate::writer::Failure;

/// A report must fit one message of the topic, so it shows only the start of a long value or transaction.
const MOST_CHANGES_BYTES: usize = 128 << 10;
const MOST_TEXT_BYTES: usize = 2_000;

pub(crate) struct Parking {
    number: i64,
    /// The index of the piece that failed, and how.
    failure: (i64, Failure),
    /// What the report says of the failing change.
    culprit: Map<String, Json>,
    changes: Vec<Json>,
    changes_bytes: usize,
    change_count: usize,
}

impl Parking {
    pub async fn start(ledger: &mut Ledger, piece: i64, failure: Failure) -> Result<Self> {
        let fields = ["table", "key", "op", "change_index", "expected", "found"];
        let culprit = fields.into_iter().map(|field| (field.to_owned(), Json::Null)).collect();
        let number = ledger.next_exception_number().await?;
        Ok(Self { number, failure: (piece, failure), culprit, changes: Vec::new(), changes_bytes: 0, change_count: 0 })
    }

    /// Takes the transaction's pieces in order, and stores the report with the last.
    pub async fn add(&mut self, ledger: &mut Ledger, piece: Piece) -> Result<()> {
        if let Some(index) = self.failure.1.change.filter(|_| piece.index == self.failure.0) {
            piece.changes.get(index).inspect(|change| self.describe(change, index));
        }
        for change in &piece.changes {
            if self.changes_bytes > MOST_CHANGES_BYTES {
                break;
            }
            let shown = shortened(json::change(change).into());
            self.changes_bytes += shown.to_string().len();
            self.changes.push(shown);
        }
        self.change_count += piece.changes.len();
        if piece.last {
            let raised = Time::now();
            let report = self.report(&ledger.name, &piece.transaction, raised);
            let [id, kind] = ["id", "kind"].map(|field| report[field].as_str().unwrap_or_default());
            tracing::warn!("the transaction at {} becomes exception {id} ({kind})", piece.transaction.position);
            ledger.store_exception(self.number, raised, &report).await?;
        }
        ledger.store_piece(self.number, piece).await
    }

    fn describe(&mut self, change: &Change, index: usize) {
        let mut shown = json::change(change);
        for (field, from) in [("table", "table"), ("op", "op"), ("expected", "old")] {
            self.culprit[field] = shown.remove(from).unwrap_or_default();
        }
        self.culprit["change_index"] = json!(self.change_count + index);
        if let Change::Row(change) = change {
            self.culprit["key"] = json::row(&change.table, &change.table.only_key(change.locator()));
            self.culprit["found"] =
                self.failure.1.found.as_ref().map_or(Json::Null, |row| json::row(&change.table, row));
        }
    }

    fn report(&mut self, apply: &str, transaction: &Transaction, raised: Time) -> Json {
        let refusal = &self.failure.1.refusal;
        let mut report = Map::new();
        let mut add = |fields: Json| report.extend(fields.as_object().cloned().unwrap_or_default());
        add(json!({"id": format!("{apply}-{}", self.number), "state": "open", "kind": refusal.kind}));
        add(shortened(json!({"error": refusal.message, "code": refusal.code})));
        add(shortened(std::mem::take(&mut self.culprit).into()));
        add(json::transaction(transaction).into());
        add(json!({"apply": apply, "time": raised.to_string(), "format": 1, "change_count": self.change_count}));
        report.insert("changes".to_owned(), std::mem::take(&mut self.changes).into());
        report.into()
    }
}

fn shortened(value: Json) -> Json {
    match value {
        Json::String(text) if text.len() > MOST_TEXT_BYTES => {
            let kept = (0..=MOST_TEXT_BYTES).rev().find_map(|length| text.get(..length)).unwrap_or_default();
            json!(format!("{kept}... ({} bytes in all)", text.len()))
        }
        Json::Object(fields) => fields.into_iter().map(|(name, value)| (name, shortened(value))).collect(),
        other => other,
    }
}

/// The report's bytes, without its bulkiest fields if that is what it takes to fit `limit`.
pub(crate) fn fitted(mut report: Json, limit: usize) -> Vec<u8> {
    let mut bulky = ["changes", "found", "expected", "key", "error"].into_iter();
    loop {
        let bytes = report.to_string().into_bytes();
        match bulky.next().filter(|_| bytes.len() > limit) {
            Some(field) => report[field] = Json::Null,
            None => return bytes,
        }
    }
}
