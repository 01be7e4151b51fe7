include("public.*");
subset("person", |row| row.region != "US");
drop_column("person", "secret");
keep_columns("person", ["id", "region", "bio", "pay", "code", "twice"]);
keep_columns("empty", ["id"]);
