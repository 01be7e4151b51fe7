rename_table("hr.person", "staff");
add_column("hr.person", "op", operation());
add_column("hr.person", "at", commit_time());
add_column("hr.*", "rate", 0.25);
