//! Digests of a table's rows, which a server computes so that the rows need not be fetched.
//!
//! The rows are dealt into buckets by their keys. Where two databases of one kind give digests with the same layout, a
//! bucket that is equal in both has the same rows in both. A bucket that is unequal proves nothing.

use freshet_schemas::QualifiedName;

pub struct DigestRequest {
    pub table: QualifiedName,
    /// The columns to hash, in order. With `None` it is all of them, and their names count too.
    pub columns: Option<Vec<String>>,
    /// The columns that may choose a row's bucket. Without any, there is one bucket.
    pub key: Vec<String>,
    /// The integer columns whose least and greatest values are wanted.
    pub measured_columns: Vec<String>,
}

impl DigestRequest {
    /// Asks for all columns, and one bucket.
    pub fn whole(table: QualifiedName) -> Self {
        Self {
            table,
            columns: None,
            key: Vec::new(),
            measured_columns: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Bucket {
    pub rows: u64,
    pub hash_sum: i128,
}

pub struct TableDigest {
    /// Says how the rows were hashed.
    pub layout: String,
    /// Their number is a power of two, which the server chooses by the table's size.
    pub buckets: Vec<Bucket>,
    /// SQL for the index of a row's bucket.
    bucket_sql: String,
    /// The least and the greatest value of each measured column, with its name.
    pub extremes: Vec<(String, i64)>,
}

impl TableDigest {
    /// The digest of no rows.
    pub fn new(layout: String, bucket_count: usize, bucket_sql: String) -> Self {
        Self {
            layout,
            buckets: vec![Bucket::default(); bucket_count],
            bucket_sql,
            extremes: Vec::new(),
        }
    }

    /// Merges the buckets into the smaller number of them that another digest has.
    pub fn fold_to(&mut self, count: usize) {
        for (index, bucket) in self.buckets.split_off(count).into_iter().enumerate() {
            let merged = &mut self.buckets[index % count];
            merged.rows += bucket.rows;
            merged.hash_sum += bucket.hash_sum;
        }
    }

    /// The condition with which a scan reads the rows of these buckets. There is at least one.
    pub fn condition(&self, buckets: &[usize]) -> String {
        let indexes: Vec<_> = buckets.iter().map(usize::to_string).collect();
        let count = self.buckets.len();
        format!("mod({}, {count}) in ({})", self.bucket_sql, indexes.join(", "))
    }
}
