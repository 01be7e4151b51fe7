//! Finds the target's sequences that would give out a value that is taken, and advances them.

use freshet_connector::reader::Reader;
use freshet_schemas::{Result, Row, Value};
use serde::Serialize;

use crate::pipeline::Pipeline;
use crate::repair::CompareMode;
use crate::table::{ComparedTable, TargetSequence};

#[derive(Serialize)]
pub struct LaggingSequence {
    pub sequence: String,
    pub column: String,
    pub next: i64,
    /// The last value that is taken.
    pub taken: i64,
    pub repaired: bool,
    pub error: Option<String>,
}

pub(crate) fn note_taken(sequences: &mut [TargetSequence], column: &str, value: i64) {
    for TargetSequence {
        sequence,
        furthest_taken,
    } in sequences
    {
        if sequence.column.eq_ignore_ascii_case(column) {
            let earlier = furthest_taken.unwrap_or(value);
            let furthest = if sequence.step > 0 {
                earlier.max(value)
            } else {
                earlier.min(value)
            };
            *furthest_taken = Some(furthest);
        }
    }
}

/// The indexes of the compared columns that a sequence gives values to.
pub(crate) fn columns_of(table: &ComparedTable) -> Vec<usize> {
    let names = table.sequences.iter().map(|target| &target.sequence.column);
    names.filter_map(|name| table.schema.find_column(name)).collect()
}

/// Notes the values that these rows of the target have taken.
pub(crate) fn note_target_values(table: &mut ComparedTable, rows: &[Row]) {
    for column in columns_of(table) {
        for row in rows {
            if let Value::Int(value) = row[column] {
                note_taken(&mut table.sequences, &table.schema.columns[column].name, value);
            }
        }
    }
}

pub(crate) async fn read_target_sequences(tables: &mut [ComparedTable], reader: &mut dyn Reader) -> Result<()> {
    let names: Vec<_> = tables.iter().map(|table| table.name.clone()).collect();
    let found = reader.sequences_of_all(&names).await?;
    for (table, sequences) in tables.iter_mut().zip(found) {
        for sequence in sequences {
            table.sequences.push(TargetSequence {
                sequence,
                furthest_taken: None,
            });
        }
    }
    Ok(())
}

/// Notes the values that the sequences of a capture's tables have given out.
pub(crate) async fn note_source_sequences<'a>(
    pipeline: &Pipeline<'a>,
    capture: &'a str,
    tables: &mut [ComparedTable],
    reader: &mut dyn Reader,
) -> Result<()> {
    let mut asked = Vec::new();
    for (index, table) in tables.iter().enumerate() {
        for source in &table.sources {
            if source.capture == capture && table.is_comparable() && !table.sequences.is_empty() {
                asked.push((index, source.schema.clone()));
            }
        }
    }
    let names: Vec<_> = asked.iter().map(|(_, schema)| schema.name.clone()).collect();
    let found = reader.sequences_of_all(&names).await?;

    let entries = pipeline.topology.entries_from(capture);
    for ((index, schema), sequences) in asked.into_iter().zip(found) {
        for sequence in sequences {
            if let Some(column) = pipeline.rules.output_column(&entries, &schema, &sequence.column)
                && let Ok(last) = i64::try_from(sequence.next - i128::from(sequence.step))
            {
                note_taken(&mut tables[index].sequences, &column, last);
            }
        }
    }
    Ok(())
}

/// The table's sequences that are behind. A repair advances them too.
pub(crate) async fn find_lagging(
    pipeline: &Pipeline<'_>,
    table: &ComparedTable,
    mode: CompareMode,
) -> Result<Vec<LaggingSequence>> {
    // Where others write the table too, it is up to them to keep their sequences apart.
    let is_shared = table
        .shared
        .unwrap_or(table.has_other_writers() || pipeline.topology.apply.is_two_way);
    if is_shared || !table.is_comparable() {
        return Ok(Vec::new());
    }

    let mut all = Vec::new();
    for TargetSequence {
        sequence,
        furthest_taken,
    } in &table.sequences
    {
        let Some(taken) = *furthest_taken else { continue };
        let Ok(next) = i64::try_from(sequence.next) else {
            continue;
        };
        let is_behind = (i128::from(taken) - sequence.next) * i128::from(sequence.step.signum()) >= 0;
        if !is_behind {
            continue;
        }

        let mut lagging = LaggingSequence {
            sequence: sequence.name.clone(),
            column: sequence.column.clone(),
            next,
            taken,
            repaired: false,
            error: None,
        };
        if mode == CompareMode::Repair {
            let mut target = pipeline.open_target_reader().await?;
            match target.advance_sequence(sequence, taken).await {
                Ok(()) => lagging.repaired = true,
                Err(error) => lagging.error = Some(error.message),
            }
        }
        all.push(lagging);
    }
    Ok(all)
}
