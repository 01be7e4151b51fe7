// References follow renames.
rename_table("parent", "owner");
rename_column("parent", "id", "number");
