//! The decoders that other crates can call. The private ones are fuzzed beside their code.

mod files;
mod oracle;
mod postgres;
mod records;

use freshet_schemas::Kind::{self, *};

const KINDS: [Kind; 18] = [
    Boolean,
    Integer,
    Decimal,
    Float,
    Text,
    Bytes,
    Date,
    Time,
    TimeTz,
    Timestamp,
    TimestampTz,
    Interval,
    Uuid,
    Json,
    Xml,
    Array,
    Other,
    Any,
];

/// Values as records spell them.
const VALUES: [&str; 12] = [
    "-12.500",
    "1.5e-7",
    "NaN",
    "9223372036854775807",
    "2026-01-02",
    "0044-03-15 BC",
    "23:59:59.999999999+05:45",
    "2026-01-02 03:04:05.678901234",
    "294276-12-31 23:59:59.999999-15:59:59",
    "P1Y2M-3DT4H5M6.789S",
    "6ba7b810-9dad-11d1-80b4-00c04fd430c8",
    r#"{"a": [1.50, "é", null]}"#,
];
