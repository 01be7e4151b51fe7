// These rules run before a change is stored anywhere. A saved file takes effect with no restart.
include("*");

// Leave a table out, or some of its rows:
// exclude("TABLE");
// subset("TABLE", |row| row.region == "EU");

// Keep a column's values from leaving the source:
// drop_column("TABLE", "tax_id");
// transform("TABLE", |row| { row.card = row.card.mask(4); row });
