//! The Avro encoding, checked against a stored sample and against the `apache-avro` library.

use std::sync::Arc;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::writer::datum::GenericDatumWriter;
use freshet_schemas::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SAMPLE: &[u8] = include_bytes!("fixtures/message.v1.avro");

fn table(width: usize) -> TableSchema {
    let columns = (0..width)
        .map(|index| Column::new(format!("c{index}"), Kind::Any, ""))
        .collect();
    Arc::new(Table::new(
        QualifiedName::new("public", "t"),
        "postgres",
        columns,
        vec![0],
    ))
}

fn message(entries: Vec<Entry>) -> Message {
    Message {
        incarnation: 7,
        sequence: 3,
        entries,
        fragment: None,
    }
}

fn whole(changes: Vec<Change>) -> Entry {
    let transaction = Transaction::new(
        "shop",
        "741",
        Position::lsn(0x1_0000_00A8),
        Time(1_800_000_000_123_456_789),
    );
    Entry::Chunk(TransactionChunk {
        transaction,
        index: 0,
        last: true,
        changes,
    })
}

/// Uses every record type of the schema.
fn sample() -> Message {
    let row = vec![
        Value::Int(i64::MIN),
        Value::Null,
        Value::Absent,
        Value::Bool(true),
        Value::Float(f64::NEG_INFINITY),
        Value::text("99999999999999999999999999999999999999.000000001"),
        Value::Bytes(vec![0, 255]),
        Value::RawText { bytes: vec![0xE9] },
    ];
    let mut wide = Table::clone(&table(row.len()));
    wide.unique_keys = vec![vec![3, 5]];
    wide.attributes = TableAttributes::from_iter([("note".into(), "kept".into())]);
    wide.columns[5] = Column {
        precision: Some(47),
        scale: Some(9),
        ..Column::new("n", Kind::Decimal, "numeric")
    };
    wide.columns[2] = Column {
        generated: Some("c0 + 1".into()),
        carried: false,
        ..wide.columns[2].clone()
    };
    let name = QualifiedName::new("public", "mood");
    wide.types = vec![UserType {
        name: name.clone(),
        form: TypeForm::Enum,
        labels: vec!["ok".into()],
        parts: vec![],
    }];
    let wide = Arc::new(wide);
    let partition = Some(Box::new(Partition {
        bound: Some("DEFAULT".into()),
        ..Partition::new(name, Some("c0 < 5".into()))
    }));
    let Entry::Chunk(mut chunk) = whole(vec![
        Change::Row(RowChange::insert(&wide, row.clone())),
        Change::Row(RowChange::update(&wide, row.clone(), row.clone())),
        Change::Row(RowChange::delete(&wide, row.clone())),
        Change::Row(RowChange::erase(&wide, wide.only_key(&row))),
        Change::Row(RowChange::upsert(&wide, row)),
        Change::Truncate(Truncate {
            table: wide.clone(),
            partition: partition.clone(),
        }),
        Change::Schema(Box::new(SchemaChange {
            table: wide.clone(),
            before: Some(table(2)),
            action: SchemaAction::AddColumn,
            column: Some("n".into()),
            partition,
            previous_name: None,
            fill: Value::Int(0),
        })),
        Change::Message(UserMessage {
            subject: "greeting".into(),
            body: b"hello".to_vec(),
        }),
    ]) else {
        unreachable!()
    };
    chunk.transaction.tag = Some(vec![1]);
    chunk.transaction.path = vec!["east".into()];
    chunk.transaction.copy = true;
    let position = Position {
        unit: Unit::Scn,
        major: 12,
        minor: 1,
    };
    let mark = CopyMark {
        edge: Edge::End,
        source: "shop".into(),
        origin: "a.b".into(),
        table: wide,
        position,
        rows: 9,
        replace: false,
    };
    let heartbeat = Heartbeat {
        source: "shop".into(),
        position: Position::counter(4),
        time: Time(5),
    };
    Message {
        fragment: Some(Fragment {
            index: 1,
            last: true,
            bytes: vec![9],
        }),
        ..message(vec![
            Entry::Chunk(chunk),
            Entry::Abandon,
            Entry::Heartbeat(heartbeat),
            Entry::Copy(mark),
        ])
    }
}

/// The stored sample with null in the field `statement`, which the schema allows and Freshet never sets.
fn sample_without_statement() -> Vec<u8> {
    // The union's second branch, a length of 27, and the text.
    let field = b"\x02\x36alter table t add n numeric";
    let start = SAMPLE.windows(field.len()).position(|bytes| bytes == field).unwrap();
    [&SAMPLE[..start], &[0], &SAMPLE[start + field.len()..]].concat()
}

#[test]
fn the_stored_sample_of_version_1_opens_whole_and_is_still_what_we_write() {
    assert_eq!(Decoder::default().decode(SAMPLE).unwrap(), sample());
    assert_eq!(encode(&sample()), sample_without_statement());
}

/// `fastavro` wrote the sample from the schema alone.
#[test]
fn the_stored_sample_of_version_2_opens_whole_and_is_still_what_we_write() {
    const STORED: &[u8] = include_bytes!("fixtures/message.v2.avro");
    let table = QualifiedName::new("public", "t");
    let index = SchemaObject {
        id: "1259/16390".to_owned(),
        kind: "index".to_owned(),
        name: "public.t_a".to_owned(),
        table: Some(table.clone()),
        needs: vec!["1259/16385".to_owned()],
        checks_rows: true,
        description: r#"{"form":"index"}"#.to_owned(),
    };
    let change = ObjectChange {
        origin: "7/5".to_owned(),
        awaits_rows: true,
        recopied_tables: vec![table],
        ..ObjectChange::new("postgres", Extent::Whole, vec![index])
    };
    let sample = message(vec![Entry::Chunk(TransactionChunk {
        transaction: Transaction::new("shop", "9", Position::counter(4), Time(5)),
        index: 0,
        last: true,
        changes: vec![Change::Objects(change.into())],
    })]);
    assert_eq!(Decoder::default().decode(STORED).unwrap(), sample);
    assert_eq!(encode(&sample), STORED);
}

/// The message as `apache-avro` writes it again, having read it by the schema alone.
fn through_the_library(bytes: &[u8]) -> Vec<u8> {
    let schema = Schema::parse_str(include_str!("../message.v1.avsc")).unwrap();
    let (header, mut datum) = bytes.split_at(10);
    let value = GenericDatumReader::builder(&schema)
        .build()
        .unwrap()
        .read_value(&mut datum)
        .unwrap();
    let mut again = header.to_vec();
    GenericDatumWriter::builder(&schema)
        .build()
        .unwrap()
        .write_value(&mut again, value)
        .unwrap();
    again
}

#[test]
fn an_unknown_fingerprint_is_named() {
    let mut bytes = SAMPLE.to_vec();
    bytes[2..10].copy_from_slice(&[0xAB; 8]);
    let error = Decoder::default().decode(&bytes).unwrap_err();
    assert!(
        error.message.contains("unknown schema (fingerprint abababababababab)"),
        "{error}"
    );
}

#[test]
fn a_record_cut_short_is_refused() {
    for length in 0..SAMPLE.len() {
        assert!(Decoder::default().decode(&SAMPLE[..length]).is_err(), "{length} bytes");
    }
}

#[test]
fn a_row_of_the_wrong_width_is_refused() {
    let bytes = encode(&message(vec![whole(vec![Change::Row(RowChange::insert(
        &table(2),
        vec![Value::Null],
    ))])]));
    assert!(
        Decoder::default()
            .decode(&bytes)
            .unwrap_err()
            .message
            .contains("not as wide")
    );
}

fn decode_in_two_steps(bytes: &[u8]) -> Result<Message> {
    let message = Decoder::default().decode_except_rows(bytes)?;
    let entries = message.entries.into_iter().map(|entry| entry.decode().unwrap());
    Ok(Message {
        incarnation: message.incarnation,
        sequence: message.sequence,
        entries: entries.collect(),
        fragment: message.fragment,
    })
}

#[test]
fn a_reader_that_leaves_rows_encoded_accepts_and_refuses_the_same_records() {
    let too_narrow = Change::Row(RowChange::insert(&table(2), vec![Value::Null]));
    let mut records = vec![encode(&message(vec![whole(vec![too_narrow])])), SAMPLE.to_vec()];
    for place in 0..SAMPLE.len() {
        for byte in [0, 1, 2, 10, 16, 0xFF] {
            let mut bytes = SAMPLE.to_vec();
            bytes[place] = byte;
            records.push(bytes);
        }
    }
    for bytes in records {
        assert_eq!(decode_in_two_steps(&bytes), Decoder::default().decode(&bytes));
    }
}

#[test]
fn changes_that_are_encoded_one_by_one_give_the_same_message() {
    let stored = include_bytes!("fixtures/message.v2.avro");
    let with_objects = Decoder::default().decode(stored).unwrap();
    let mut builder = MessageBuilder::default();
    for message in [with_objects, sample()] {
        for entry in &message.entries {
            let Entry::Chunk(chunk) = entry else {
                builder.add(entry);
                continue;
            };
            let mut changes = EncodedChanges::default();
            for change in &chunk.changes {
                changes.push(change.clone());
            }
            builder.add_chunk(&chunk.transaction, chunk.index, chunk.last, &changes);
        }
        let built = builder.finish(message.incarnation, message.sequence, &message.fragment);
        assert_eq!(built, encode(&message));
    }
}

#[test]
fn an_encoded_row_is_passed_on_with_its_own_bytes_and_size() {
    let change = Change::Row(RowChange::insert(&table(1), vec![Value::text("abc")]));
    let usual = encode(&message(vec![whole(vec![change.clone()])]));
    // The text's length gets a needless second byte, which encoding the value again would lose.
    let start = usual.windows(4).position(|bytes| bytes == b"\x06abc").unwrap();
    let unusual = [&usual[..start], &[0x86, 0], &usual[start + 1..]].concat();

    let read = Decoder::default().decode_except_rows(&unusual).unwrap();
    let run = read.entries[0].changes.row_runs().next().unwrap();
    let row = run.rows().next().unwrap();
    assert_eq!(row.estimated_size(), change.estimated_size());
    assert_eq!(row.decode().unwrap(), change);

    let Entry::Chunk(chunk) = &read.entries[0].entry else {
        panic!("the entry is a chunk")
    };
    let mut changes = EncodedChanges::default();
    changes.push_row(run.table, row);
    let mut builder = MessageBuilder::default();
    builder.add_chunk(&chunk.transaction, 0, true, &changes);
    assert_eq!(builder.finish(7, 3, &None), unusual);
}

#[test]
fn a_table_is_decoded_again_only_when_it_changes() {
    let mut decoder = Decoder::default();
    let [first, same, wider] = [1, 1, 2].map(|width| {
        let change = Change::Row(RowChange::insert(&table(width), vec![Value::Null; width]));
        let bytes = encode(&message(vec![whole(vec![change])]));
        let read = decoder.decode_except_rows(&bytes).unwrap();
        let run = read.entries[0].changes.row_runs().next().unwrap();
        Arc::clone(run.table)
    });
    assert!(Arc::ptr_eq(&first, &same));
    assert_eq!(wider, table(2));
}

#[test]
fn positions_print_as_their_database_prints_them() {
    assert_eq!(Position::lsn(0x1_0000_00A8).to_string(), "1/A8");
    assert_eq!(Position::counter(42).to_string(), "42");
}

fn any_value() -> impl Strategy<Value = Value> {
    prop_oneof![
        Just(Value::Null),
        Just(Value::Absent),
        any::<bool>().prop_map(Value::Bool),
        any::<i64>().prop_map(Value::Int),
        any::<u64>().prop_map(|bits| Value::Float(f64::from_bits(bits))),
        any::<String>().prop_map(Value::text),
        any::<Vec<u8>>().prop_map(Value::Bytes),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_row_comes_back_as_it_went(row in prop::collection::vec(any_value(), 1..8)) {
        let sent = message(vec![whole(vec![Change::Row(RowChange::update(&table(row.len()), row.clone(), row.clone()))])]);
        prop_assert_eq!(unpack(&pack(&row)), Some(row));
        prop_assert_eq!(&through_the_library(&encode(&sent)), &encode(&sent));
        prop_assert_eq!(Decoder::default().decode(&encode(&sent)).unwrap(), sent);
    }

    #[test]
    fn a_damaged_record_is_refused_or_is_one_that_the_library_reads_too(place in 10..SAMPLE.len(), byte: u8) {
        let mut bytes = SAMPLE.to_vec();
        bytes[place] = byte;
        if let Ok(read) = Decoder::default().decode(&bytes) {
            prop_assert_eq!(Decoder::default().decode(&through_the_library(&bytes)).unwrap(), read);
        }
    }
}
