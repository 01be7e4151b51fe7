//! Staging decodes only the rows whose values a rule needs, and its output is the same as if it had decoded all.

use std::sync::Arc;

use freshet_config::{Backend, QueueConfig, StagingConfig};
use freshet_queue::{Checkpoint, Lease, PendingLease, Queue, Queues, Start, StreamOffset, StreamWriter, TopicSet};
use freshet_rules::{Evaluator, RuleSet};
use freshet_runtime::{Context, HealthRegistry, LiveConfig, StreamEnds, StreamState};
use freshet_schemas::*;
use tokio_util::sync::CancellationToken;

const RULES: &str = r#"
include("s.*");
exclude("s.secret");
rename_table("s.renamed", "other");
rename_column("s.renamed", "notes", "remarks");
drop_column("s.narrowed", "notes");
subset("s.tested", |row| row.id == "abc");
"#;
const TABLES: [&str; 5] = ["plain", "secret", "renamed", "narrowed", "tested"];
/// The text "abc" as Freshet encodes it, and with a needless byte in its length, which only a copy keeps.
const USUAL: &[u8] = b"\x06abc";
const UNUSUAL: &[u8] = b"\x86\x00abc";

fn transaction() -> Transaction {
    Transaction::new("shop", "1", Position::counter(1), Time(0))
}

/// Returns two inserts for each table, which together need several chunks.
fn changes() -> Vec<Change> {
    let mut changes = Vec::new();
    for name in TABLES {
        let columns = ["id", "notes"].map(|name| Column::new(name, Kind::Text, "text"));
        let table = Table::new(QualifiedName::new("s", name), "postgres", columns.to_vec(), vec![0]);
        let row = vec![Value::text("abc"), Value::text("x".repeat(200_000))];
        let change = Change::Row(RowChange::insert(&Arc::new(table), row));
        changes.extend([change.clone(), change]);
    }
    changes
}

fn encode_unusually(change: Change) -> Vec<u8> {
    let chunk = TransactionChunk {
        transaction: transaction(),
        index: 0,
        last: true,
        changes: vec![change],
    };
    let usual = encode(&Message {
        incarnation: 1,
        sequence: 0,
        entries: vec![Entry::Chunk(chunk)],
        fragment: None,
    });
    let start = usual.windows(USUAL.len()).position(|bytes| bytes == USUAL).unwrap();
    [&usual[..start], UNUSUAL, &usual[start + USUAL.len()..]].concat()
}

async fn write_input(queue: &dyn Queue) -> StreamOffset {
    let topic_set = TopicSet::stream("p", "shop");
    queue.create(&topic_set).await.unwrap();
    let lease = Lease::default();
    let pending = PendingLease::new(queue, &topic_set, &lease).await.unwrap();
    let (mut writer, state) = StreamWriter::open(pending, Ok(0_u8)).await.unwrap();

    writer.begin(transaction());
    for change in changes() {
        let bytes = encode_unusually(change);
        let message = Decoder::default().decode_except_rows(&bytes).unwrap();
        let run = message.entries[0].changes.row_runs().next().unwrap();
        writer.push_encoded(run.table, run.rows().next().unwrap()).unwrap();
    }
    writer.finish();
    writer.commit(&state).await.unwrap();
    writer.end()
}

/// Returns the stream's changes, and how many of them have the unusual encoding.
async fn read_output(queue: &dyn Queue, topic_set: &TopicSet) -> (Vec<Change>, usize) {
    let end = queue.end(topic_set).await.unwrap();
    let mut reader = queue.reader(topic_set, Start::Oldest, None).await.unwrap();
    let mut changes = Vec::new();
    let mut unusual = 0;
    while let Some((_, record)) = reader.next_before(end).await.unwrap() {
        let windows = record.payload.windows(UNUSUAL.len());
        unusual += windows.filter(|bytes| *bytes == UNUSUAL).count();
        for entry in Decoder::default().decode(&record.payload).unwrap().entries {
            if let Entry::Chunk(chunk) = entry {
                changes.extend(chunk.changes);
            }
        }
    }
    (changes, unusual)
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_whose_values_no_rule_needs_are_copied_and_counted() {
    let folder = tempfile::tempdir().unwrap();
    let rule_file = folder.path().join("staging.rhai");
    std::fs::write(&rule_file, RULES).unwrap();
    let queues = Queues::new(&QueueConfig::new(Backend::File(folder.path().join("queue")), "p"));
    let queue = queues.of("shop").unwrap();
    let context = Context {
        queues: Arc::new(queues),
        stop: CancellationToken::new(),
        once: Some(StreamEnds::default()),
        is_standby: false,
        health: HealthRegistry::default(),
        config: LiveConfig::default(),
    };
    let config = StagingConfig {
        name: "outbound".into(),
        from: vec!["shop".into()],
        routes: Vec::new(),
        rules: Some(rule_file),
        publish: None,
    };
    let end = write_input(&*queue).await;
    context.finish("shop", end);
    freshet_staging::run(context, config).await.unwrap();

    let mut evaluator = Evaluator::default();
    let mut rule_counts = Vec::new();
    evaluator.set_rules(Arc::new(RuleSet::compile("r", RULES).unwrap()), &mut rule_counts);
    let run_rules = |change| evaluator.run(&transaction(), change).unwrap();
    let expected: Vec<_> = changes().into_iter().filter_map(run_rules).collect();
    evaluator.take_matches().add_to(&mut rule_counts);

    let output = TopicSet::stream("p", "outbound");
    let (passed, unusual) = read_output(&*queue, &output).await;
    assert!(passed == expected, "the output is not what the rules give");
    assert_eq!(unusual, 4, "the rows of `plain` and `renamed` are copied");

    let checkpoint = Checkpoint::<StreamState>::read(&*queue, &output).await.unwrap();
    let progress = checkpoint.unwrap().state.progress;
    assert_eq!((progress.counts.delivered, progress.counts.filtered), (8, 2));
    assert_eq!(progress.rules, rule_counts);
}
