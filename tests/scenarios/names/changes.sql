update "Sales; drop"."a.b ""c"" 'd' $1 --
é😀" set "select" = 2, "Mixed Case" = '$2', "a""b\" = '"';
truncate "Done";
insert into "Done" values (3);
update done set n = 4;
update d set d = 2;
