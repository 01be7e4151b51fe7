transform("person", |row| { row.pay = (row.pay * 1.1).round(2); row });
rename_column("person", "code", "number");
cast_column("person", "code", "integer");
rename_schema("public", "hr");
