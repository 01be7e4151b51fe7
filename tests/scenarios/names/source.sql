create schema "Sales; drop";
create table "Sales; drop"."a.b ""c"" 'd' $1 --
é😀" ("select" int primary key, "t" text, "d" text, "n" int, "p0" int, "Mixed Case" text, "mixed case" text, "a""b\" text);
insert into "Sales; drop"."a.b ""c"" 'd' $1 --
é😀" values (1, $$'); drop table done; --$$, '', 1, 1, 'A', 'a', '\');
create table done (n int primary key);
create table "Done" (n int primary key);
create table d (d int, t int);
insert into done values (1);
insert into "Done" values (2);
insert into d values (1, 1);
