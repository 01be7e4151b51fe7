use freshet_schemas::{Decoder, Time, Value, json, pack, unpack};

use crate::{KINDS, VALUES};

#[test]
fn messages() {
    freshet_fuzz::bytes(
        10_000,
        &[
            include_bytes!("../../../schemas/tests/fixtures/message.v1.avro").as_slice(),
            include_bytes!("../../../schemas/tests/fixtures/message.v2.avro").as_slice(),
        ],
        |bytes| {
            let decoded = Decoder::default().decode(bytes);
            assert_eq!(Decoder::default().decode_except_rows(bytes).is_ok(), decoded.is_ok());
            decoded.is_ok_and(|message| message.entries.iter().flat_map(json::lines).count() > 0)
        },
    );
}

#[test]
fn packed_rows() {
    let row = [
        Value::Null,
        Value::Int(-7),
        Value::Float(0.5),
        Value::text("é"),
        Value::Bytes(vec![0, 1]),
    ];
    freshet_fuzz::bytes(10_000, &[pack(&row)], |bytes| unpack(bytes).is_some());
}

#[test]
fn values_of_each_kind() {
    freshet_fuzz::text(5_000, &VALUES, |text| {
        let value = Value::text(text);
        for kind in KINDS {
            kind.moment(text)
                .map(|moment| (Time::from_moment(moment), moment.in_utc(), moment.nanoseconds()));
            value.compare(&Value::text(VALUES[0]), kind);
        }
        KINDS.iter().filter_map(|kind| value.canonical(*kind)).count() > 0
    });
}

#[test]
fn values_in_json() {
    let samples = [
        "-12.500",
        r#""2026-01-02 03:04:05+01""#,
        r#""\\x00ff""#,
        r#"{"a": [1]}"#,
        "true",
        r#""NaN""#,
    ];
    freshet_fuzz::text(5_000, &samples, |text| {
        serde_json::from_str(text)
            .is_ok_and(|cell| KINDS.iter().filter_map(|kind| json::read::value(*kind, cell)).count() > 0)
    });
}
