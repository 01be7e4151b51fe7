//! Sorts the records of several tables, which share one temporary file and one limit on memory.

use std::collections::HashMap;
use std::path::PathBuf;

use freshet_schemas::Result;
use freshet_sort::{EncryptedFile, Record, Sorter};

use super::errors::spill_error;

pub(super) struct TableSorter {
    /// It also has the long values that the records refer to.
    pub file: EncryptedFile,
    tables: HashMap<i64, Sorter>,
    max_buffered_bytes: usize,
    buffered_bytes: usize,
}

impl TableSorter {
    pub fn new(folder: PathBuf, max_buffered_bytes: usize) -> Self {
        Self {
            file: EncryptedFile::new(folder),
            tables: HashMap::new(),
            max_buffered_bytes,
            buffered_bytes: 0,
        }
    }

    pub fn add(&mut self, table_id: i64, key: &[u8], order: u64, value: &[u8]) -> Result<()> {
        let sorter = self.tables.entry(table_id).or_default();
        let size_before = sorter.buffered_bytes();
        sorter.add(&mut self.file, key, order, value).map_err(spill_error)?;
        self.buffered_bytes += sorter.buffered_bytes() - size_before;

        if self.buffered_bytes > self.max_buffered_bytes {
            for sorter in self.tables.values_mut() {
                sorter.write_run(&mut self.file).map_err(spill_error)?;
            }
            self.buffered_bytes = 0;
        }
        Ok(())
    }

    fn take(&mut self, table_id: i64) -> Sorter {
        let sorter = self.tables.remove(&table_id).unwrap_or_default();
        self.buffered_bytes -= sorter.buffered_bytes();
        sorter
    }

    /// Forgets a table's records. The file is emptied once no table has any.
    pub fn clear(&mut self, table_id: i64) {
        self.take(table_id);
        if self.tables.is_empty() {
            self.file.clear();
        }
    }

    /// Visits a table's records in order. That can be done once.
    pub fn drain(
        &mut self,
        table_id: i64,
        mut visit: impl FnMut(&EncryptedFile, &Record<'_>) -> Result<()>,
    ) -> Result<()> {
        let sorter = self.take(table_id);
        let mut sorted = sorter.finish(&mut self.file).map_err(spill_error)?;
        while let Some(record) = sorted.next_record(&self.file).map_err(spill_error)? {
            visit(&self.file, &record)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_keeps_its_records_when_another_is_cleared_and_the_last_one_frees_the_file() {
        let mut sorter = TableSorter::new(std::env::temp_dir(), 1_000);
        for number in (0..200_u8).rev() {
            for table_id in [1, 2] {
                sorter.add(table_id, &[number], 0, &[table_id as u8]).unwrap();
            }
        }
        sorter.clear(1);
        assert!(sorter.file.end() > 0);

        let mut found = Vec::new();
        let drained = sorter.drain(2, |_, record| {
            found.push((record.key[0], record.value[0]));
            Ok(())
        });
        drained.unwrap();
        assert_eq!(found, Vec::from_iter((0..200_u8).map(|number| (number, 2_u8))));
        sorter.clear(2);
        assert_eq!(sorter.file.end(), 0);
    }
}
