//! What both queues promise, and what streams add on top.

use std::sync::Arc;
use std::time::Duration;

use freshet_config::{Backend, QueueConfig};
use freshet_connector::Secret;
use freshet_queue::{Lease, PendingLease, Queue, Queues, Record, Skip, Start, StreamReader, StreamWriter, TopicSet};
use freshet_schemas::*;

struct Fixture {
    queue: Arc<dyn Queue>,
    topic_set: TopicSet,
    _folder: tempfile::TempDir,
}

async fn fixture(kafka: bool) -> Fixture {
    let folder = tempfile::tempdir().unwrap();
    let backend = if kafka {
        Backend::Kafka {
            brokers: std::env::var("KAFKA_BOOTSTRAP").expect("run this through scripts/test"),
            properties: vec![("client.id".into(), Secret::new("contract"))],
        }
    } else {
        Backend::File(folder.path().join("queue"))
    };
    let prefix = format!("contract{}", fastrand::u64(..));
    let queue = Queues::new(&QueueConfig::new(backend, &prefix)).of("a").unwrap();
    let topic_set = TopicSet::stream(&prefix, "a");
    queue.create(&topic_set).await.unwrap();
    Fixture {
        queue,
        topic_set,
        _folder: folder,
    }
}

macro_rules! contract {
    ($($name:ident),* $(,)?) => {
        contract!(@suite embedded, false, cfg(test), $($name),*);
        contract!(@suite kafka, true, ignore = "needs Kafka: run scripts/test", $($name),*);
    };
    (@suite $suite:ident, $kafka:expr, $attribute:meta, $($name:ident),*) => {
        mod $suite {$(
            #[tokio::test(flavor = "multi_thread")]
            #[$attribute]
            async fn $name() {
                let test = async { super::$name(&super::fixture($kafka).await).await };
                tokio::time::timeout(std::time::Duration::from_secs(120), test).await.unwrap();
            }
        )*}
    };
}

contract!(
    records_come_in_order_from_any_offset,
    the_checkpoint_outlives_its_writer,
    keyed_state_is_committed_with_the_checkpoint,
    a_new_writer_fences_the_old,
    a_prepared_writer_fences_only_when_it_is_opened,
    a_predecessor_gives_up_and_leaves_its_successor_alone,
    a_commit_that_is_cut_off_shows_all_or_nothing,
    an_offset_that_is_gone_is_an_error,
    the_last_report_stands,
    removing_leaves_nothing,
    trimming_takes_only_what_is_both_read_and_old,
    requests_come_in_order_and_go_with_their_topic_set,
    a_reader_goes_on_in_the_middle_of_a_message,
    a_cursor_fits_only_the_records_that_it_has_passed,
    a_value_larger_than_a_record_is_cut_and_joined,
    a_backlog_begins_with_small_commits_and_ends_without_delay,
    an_unfinished_transaction_is_abandoned_by_the_next_writer,
    a_repeated_or_foreign_record_stops_a_reader_until_it_is_skipped,
);

fn records(payloads: &[&str]) -> Vec<Record> {
    payloads
        .iter()
        .map(|text| Record::new(Some(format!("key {text}")), text.as_bytes().to_vec()))
        .collect()
}

async fn read(Fixture { queue, topic_set, .. }: &Fixture, start: Start, count: usize) -> (Vec<i64>, Vec<Record>) {
    let mut reader = queue.reader(topic_set, start, None).await.unwrap();
    let mut read = Vec::new();
    for _ in 0..count {
        read.push(reader.next().await.unwrap());
    }
    assert_eq!(reader.next_before(i64::MAX).await.unwrap(), None);
    read.into_iter().unzip()
}

async fn records_come_in_order_from_any_offset(fixture: &Fixture) {
    let (mut writer, _) = fixture.queue.writer(&fixture.topic_set).await.unwrap();
    writer.commit(records(&["a", "b"]), b"1".to_vec()).await.unwrap();
    writer.commit(records(&["c"]), b"2".to_vec()).await.unwrap();
    let (offsets, all) = read(fixture, Start::Oldest, 3).await;
    assert_eq!(all, records(&["a", "b", "c"]));
    assert_eq!(read(fixture, Start::Offset(offsets[1] + 1), 1).await.1, records(&["c"]));
    assert!(fixture.queue.end(&fixture.topic_set).await.unwrap() > offsets[2]);
    assert_eq!(
        fixture.queue.unsafe_settings(&fixture.topic_set).await.unwrap(),
        [""; 0]
    );
}

async fn the_checkpoint_outlives_its_writer(Fixture { queue, topic_set, .. }: &Fixture) {
    let (mut writer, none) = queue.writer(topic_set).await.unwrap();
    assert_eq!(none, None);
    for number in 0..20 {
        writer.commit(Vec::new(), vec![number]).await.unwrap();
    }
    drop(writer);
    assert_eq!(queue.writer(topic_set).await.unwrap().1, Some(vec![19]));
    assert_eq!(queue.checkpoint(topic_set).await.unwrap(), Some(vec![19]));
}

async fn keyed_state_is_committed_with_the_checkpoint(Fixture { queue, topic_set, .. }: &Fixture) {
    let state = |pairs: &[(&str, &str)]| {
        pairs
            .iter()
            .map(|(key, value)| (key.to_string(), value.as_bytes().to_vec()))
            .collect()
    };
    let (mut old, _) = queue.writer(topic_set).await.unwrap();
    for changed in [&[("a", "1"), ("b", "2"), ("c", "3")][..], &[], &[("a", "4"), ("b", "")]] {
        old.put_keyed_state(state(changed));
        old.commit(Vec::new(), b"1".to_vec()).await.unwrap();
    }
    let _new = queue.writer(topic_set).await.unwrap();
    old.put_keyed_state(state(&[("c", "zombie")]));
    old.commit(Vec::new(), b"2".to_vec()).await.unwrap_err();
    assert_eq!(
        queue.keyed_state(topic_set).await.unwrap(),
        state(&[("a", "4"), ("c", "3")])
    );
    queue.remove(topic_set).await.unwrap();
    assert_eq!(queue.keyed_state(topic_set).await.unwrap(), state(&[]));
}

async fn a_new_writer_fences_the_old(fixture @ Fixture { queue, topic_set, .. }: &Fixture) {
    let (mut old, _) = queue.writer(topic_set).await.unwrap();
    old.commit(records(&["a"]), b"old".to_vec()).await.unwrap();
    let (mut new, _) = queue.writer(topic_set).await.unwrap();
    let error = old.commit(records(&["zombie"]), b"zombie".to_vec()).await.unwrap_err();
    assert!(
        error.severity == Severity::Transient && error.message.contains("another writer"),
        "{error}"
    );
    assert_eq!(queue.checkpoint(topic_set).await.unwrap().unwrap(), b"old");
    new.commit(records(&["b"]), b"new".to_vec()).await.unwrap();
    assert_eq!(read(fixture, Start::Oldest, 2).await.1, records(&["a", "b"]));
}

/// Each checkpoint is the number of records committed with it and before it.
async fn a_commit_that_is_cut_off_shows_all_or_nothing(fixture @ Fixture { queue, topic_set, .. }: &Fixture) {
    let saved = |checkpoint: Option<Vec<u8>>| checkpoint.map_or(0, |bytes| bytes[0]);
    for patience in [0, 2, 5, 10, 20, 40, 10_000] {
        let (mut writer, checkpoint) = queue.writer(topic_set).await.unwrap();
        writer
            .commit(Vec::new(), vec![saved(checkpoint.clone())])
            .await
            .unwrap();
        let first = saved(checkpoint);
        let batch = (first..first + 10)
            .map(|number| Record::new(None, vec![number; 100_000]))
            .collect();
        let _ = tokio::time::timeout(Duration::from_millis(patience), writer.commit(batch, vec![first + 10])).await;
    }
    let count = saved(queue.writer(topic_set).await.unwrap().1);
    let numbers: Vec<_> = read(fixture, Start::Oldest, count.into())
        .await
        .1
        .iter()
        .map(|r| r.payload[0])
        .collect();
    assert!(count >= 10);
    assert_eq!(numbers, Vec::from_iter(0..count));
}

async fn an_offset_that_is_gone_is_an_error(Fixture { queue, topic_set, .. }: &Fixture) {
    let error = queue
        .reader(topic_set, Start::Offset(50), None)
        .await
        .unwrap()
        .next()
        .await
        .unwrap_err();
    assert!(
        error.severity == Severity::Fatal && error.message.contains("no longer holds"),
        "{error}"
    );
}

async fn the_last_report_stands(Fixture { queue, topic_set, .. }: &Fixture) {
    assert_eq!(queue.report(topic_set).await.unwrap(), None);
    queue.post_report(topic_set, b"one").await.unwrap();
    queue.post_report(topic_set, b"two").await.unwrap();
    assert_eq!(queue.report(topic_set).await.unwrap().unwrap(), b"two");
}

async fn removing_leaves_nothing(Fixture { queue, topic_set, .. }: &Fixture) {
    queue
        .writer(topic_set)
        .await
        .unwrap()
        .0
        .commit(records(&["a"]), b"1".to_vec())
        .await
        .unwrap();
    queue.remove(topic_set).await.unwrap();
    queue.remove(topic_set).await.unwrap();
    assert_eq!(
        (
            queue.end(topic_set).await.unwrap(),
            queue.checkpoint(topic_set).await.unwrap()
        ),
        (0, None)
    );
}

fn insert(bytes: usize) -> Change {
    let table = Table::new(
        QualifiedName::new("s", "t"),
        "sqlite",
        vec![Column::new("v", Kind::Bytes, "")],
        vec![],
    );
    let value = Value::Bytes((0..bytes).map(|index| (index % 251) as u8).collect());
    Change::Row(RowChange::insert(&Arc::new(table), vec![value]))
}

fn transaction() -> Transaction {
    Transaction::new("a", "1", Position::counter(1), Time(0))
}

async fn open(Fixture { queue, topic_set, .. }: &Fixture, lease: &Lease) -> Result<(StreamWriter, u8)> {
    StreamWriter::open(PendingLease::new(&**queue, topic_set, lease).await?, Ok(0)).await
}

async fn a_predecessor_gives_up_and_leaves_its_successor_alone(fixture: &Fixture) {
    let old = Lease::default();
    let new = Lease::default();
    open(fixture, &old).await.unwrap();
    let late_claim = PendingLease::new(&*fixture.queue, &fixture.topic_set, &old)
        .await
        .unwrap();
    let (mut successor, _) = open(fixture, &new).await.unwrap();
    assert_eq!(open(fixture, &old).await.err(), Some(Error::superseded()));
    successor.commit(&1).await.unwrap();

    // One that was frozen between its pending claim and its opening fences the successor, which then goes on.
    assert_eq!(
        StreamWriter::open(late_claim, Ok(0)).await.err(),
        Some(Error::superseded())
    );
    assert_eq!(successor.commit(&2).await.unwrap_err().severity, Severity::Transient);
    assert_eq!(open(fixture, &new).await.unwrap().1, 1);
    old.renew();
    open(fixture, &old).await.unwrap();
    assert_eq!(open(fixture, &new).await.err(), Some(Error::superseded()));
}

async fn write_one(fixture: &Fixture, change: Change) -> u8 {
    let (mut stream, state) = open(fixture, &Lease::default()).await.unwrap();
    stream.begin(transaction());
    stream.push(change).unwrap();
    stream.finish();
    stream.commit(&2).await.unwrap();
    state
}

async fn a_value_larger_than_a_record_is_cut_and_joined(fixture: &Fixture) {
    write_one(fixture, insert(9 << 20)).await;
    let delivery = StreamReader::open(&*fixture.queue, &fixture.topic_set, None, None)
        .await
        .unwrap()
        .next()
        .await
        .unwrap();
    let expected = TransactionChunk {
        transaction: transaction(),
        index: 0,
        last: true,
        changes: vec![insert(9 << 20)],
    };
    let entries: Vec<_> = delivery.into_entries().collect();
    assert!(
        matches!(&entries[..], [(entry, after)] if *entry == Entry::Chunk(expected) && after.stream_offset.sequence > 2)
    );
}

async fn an_unfinished_transaction_is_abandoned_by_the_next_writer(
    fixture @ Fixture { queue, topic_set, .. }: &Fixture,
) {
    let (mut stream, _) = open(fixture, &Lease::default()).await.unwrap();
    stream.begin(transaction());
    for _ in 0..3 {
        stream.push(insert(600_000)).unwrap();
    }
    stream.commit(&1).await.unwrap();
    assert_eq!(write_one(fixture, insert(1)).await, 1);

    let mut reader = StreamReader::open(&**queue, topic_set, None, None).await.unwrap();
    for expected in [Some((0, false)), Some((1, false)), None, Some((0, true))] {
        match reader.next().await.unwrap().entries.as_slice() {
            [Entry::Chunk(chunk)] => assert_eq!(Some((chunk.index, chunk.last)), expected),
            other => assert_eq!((other, expected), ([Entry::Abandon].as_slice(), None)),
        }
    }
}

async fn a_repeated_or_foreign_record_stops_a_reader_until_it_is_skipped(
    fixture @ Fixture { queue, topic_set, .. }: &Fixture,
) {
    write_one(fixture, insert(1)).await;
    let mut again = read(fixture, Start::Oldest, 1).await.1;
    again.extend(records(&["foreign"]));
    let (mut intruder, checkpoint) = queue.writer(topic_set).await.unwrap();
    intruder.commit(again, checkpoint.unwrap()).await.unwrap();
    write_one(fixture, insert(2)).await;
    let offsets = read(fixture, Start::Oldest, 4).await.0;
    let second = async || {
        let mut reader = StreamReader::open(&**queue, topic_set, None, None).await.unwrap();
        reader.next().await.unwrap();
        reader.next().await
    };
    for (offset, cause) in offsets[1..]
        .iter()
        .zip(["message 0 stands where message 1 is due", "not Freshet's"])
    {
        let message = second().await.unwrap_err().message;
        let topic = &topic_set.topic;
        assert!(
            message.starts_with(&format!("{topic}, offset {offset}: ")) && message.contains(cause),
            "{message}"
        );
        assert!(
            message.ends_with(&format!("`freshet skip {topic} {offset}`")),
            "{message}"
        );
        Skip::record(&**queue, topic_set, *offset).await.unwrap();
    }
    // Naming a sound message by mistake, even twice, loses nothing.
    for _ in 0..2 {
        Skip::record(&**queue, topic_set, offsets[3]).await.unwrap();
    }
    assert!(matches!(&second().await.unwrap().entries[..], [Entry::Chunk(chunk)] if chunk.changes == [insert(2)]));
    assert_eq!(Skip::all(&**queue, topic_set).await.unwrap().len(), 3);
    assert_eq!(
        Skip::record(&**queue, topic_set, 1_000).await.unwrap_err().severity,
        Severity::Usage
    );
}

async fn trimming_takes_only_what_is_both_read_and_old(fixture @ Fixture { queue, topic_set, .. }: &Fixture) {
    let (mut writer, _) = queue.writer(topic_set).await.unwrap();
    let start = Time(Time::now().0 - 1_000_000);
    writer.commit(records(&["a", "b"]), b"1".to_vec()).await.unwrap();
    // Kafka keeps times to the millisecond.
    let between = Time(Time::now().0 + 1_000_000);
    while between.age().is_zero() {}
    writer.commit(records(&["c", "d"]), b"2".to_vec()).await.unwrap();
    let (offsets, _) = read(fixture, Start::Oldest, 4).await;
    for (offset, time, gone) in [(i64::MAX, start, 0), (offsets[1], between, 1), (i64::MAX, between, 2)] {
        queue.trim(topic_set, offset, time).await.unwrap();
        assert_eq!(read(fixture, Start::Oldest, 4 - gone).await.0, offsets[gone..]);
    }
    queue.trim(topic_set, offsets[3] + 1, Time(i64::MAX)).await.unwrap();
    writer.commit(records(&["e"]), b"3".to_vec()).await.unwrap();
    assert_eq!(read(fixture, Start::Offset(offsets[3] + 1), 1).await.1, records(&["e"]));
    assert!(
        queue
            .reader(topic_set, Start::Offset(offsets[3]), None)
            .await
            .unwrap()
            .next()
            .await
            .is_err()
    );
}

async fn requests_come_in_order_and_go_with_their_topic_set(Fixture { queue, topic_set, .. }: &Fixture) {
    let mut reader = queue.reader(&topic_set.control(), Start::Oldest, None).await.unwrap();
    for (offset, request) in (0..).zip([b"one", b"two"]) {
        queue.append(&topic_set.control(), request.to_vec()).await.unwrap();
        let (found, record) = reader.next().await.unwrap();
        assert_eq!((found, &record.payload[..]), (offset, &request[..]));
    }
    queue.remove(topic_set).await.unwrap();
    assert_eq!(queue.end(&topic_set.control()).await.unwrap(), 0);
}

async fn a_reader_goes_on_in_the_middle_of_a_message(fixture @ Fixture { queue, topic_set, .. }: &Fixture) {
    let beat = |n| {
        Entry::Heartbeat(Heartbeat {
            source: "s".into(),
            position: Position::counter(n),
            time: Time(0),
        })
    };
    let (mut writer, _) = open(fixture, &Lease::default()).await.unwrap();
    for n in 0..3 {
        writer.add(beat(n));
    }
    writer.commit(&0).await.unwrap();
    let mut cursor = None;
    for n in 0..3 {
        let delivery = StreamReader::open(&**queue, topic_set, cursor, None)
            .await
            .unwrap()
            .next()
            .await
            .unwrap();
        assert_eq!(delivery.entries, (n..3).map(beat).collect::<Vec<_>>());
        cursor = delivery.into_entries().next().map(|(_, after)| after);
    }
    assert_eq!(
        cursor.map(|cursor| (cursor.stream_offset.sequence, cursor.entries)),
        Some((1, 0))
    );
}

/// A second stream with the same incarnation and numbers stands for one that was set back and written again.
async fn a_cursor_fits_only_the_records_that_it_has_passed(first: &Fixture) {
    let beat = |n| {
        Entry::Heartbeat(Heartbeat {
            source: "s".into(),
            position: Position::counter(n),
            time: Time(0),
        })
    };
    let Fixture { queue, topic_set, .. } = first;
    let twin = TopicSet {
        owner: format!("{}twin", topic_set.owner),
        topic: format!("{}twin", topic_set.topic),
    };
    queue.create(&twin).await.unwrap();
    for (topic_set, differing) in [(topic_set, 1), (&twin, 2)] {
        let lease = Lease::default();
        let mut pending = PendingLease::new(&**queue, topic_set, &lease).await.unwrap();
        pending.incarnation = 1;
        let (mut writer, _) = StreamWriter::open(pending, Ok(0)).await.unwrap();
        for message in [[0, differing], [3, 4], [5, 6]] {
            for n in message {
                writer.add(beat(n));
            }
            writer.commit(&0).await.unwrap();
        }
    }

    let mut reader = StreamReader::open(&**queue, topic_set, None, None).await.unwrap();
    for _ in 0..2 {
        for (_, cursor) in reader.next().await.unwrap().into_entries() {
            let mut stranger = StreamReader::open(&**queue, &twin, Some(cursor), None).await.unwrap();
            let message = stranger.next().await.unwrap_err().message;
            assert!(message.contains("put back from a backup"), "{message}");
        }
    }
}

async fn a_prepared_writer_fences_only_when_it_is_opened(Fixture { queue, topic_set, .. }: &Fixture) {
    let (mut old, _) = queue.writer(topic_set).await.unwrap();
    old.commit(records(&["a"]), b"1".to_vec()).await.unwrap();
    queue.prepare_writer(topic_set).unwrap();
    assert_eq!(queue.checkpoint(topic_set).await.unwrap().unwrap(), b"1");
    old.commit(records(&["b"]), b"2".to_vec()).await.unwrap();

    let (mut new, checkpoint) = queue.writer(topic_set).await.unwrap();
    assert_eq!(checkpoint.unwrap(), b"2");
    assert!(old.commit(records(&["c"]), b"3".to_vec()).await.is_err());
    new.commit(records(&["d"]), b"4".to_vec()).await.unwrap();
}

async fn a_backlog_begins_with_small_commits_and_ends_without_delay(fixture: &Fixture) {
    let (mut stream, _) = open(fixture, &Lease::default()).await.unwrap();
    assert!(!stream.is_early_commit_due());
    assert!(!stream.note_dry_input());

    let mut committed_after = Vec::new();
    for count in 1..=8 {
        stream.begin(transaction());
        stream.push(insert(600_000)).unwrap();
        stream.finish();
        if stream.is_early_commit_due() {
            stream.commit(&0).await.unwrap();
            committed_after.push(count);
        }
    }
    assert_eq!(committed_after[0], 1);
    assert_eq!(committed_after.len(), 2, "{committed_after:?}");

    stream.commit(&0).await.unwrap();
    assert!(stream.note_dry_input());
    assert!(!stream.is_busy());
    assert!(!stream.note_dry_input());
}
