create table item (id integer primary key, code text collate nocase unique, v, twice as (id * 2), edits int default 0);
create trigger count_edits after update of v on item begin update item set edits = edits + 1 where id = new.id; end;
insert into item (id, code, v) values (-1, 'z', 0), (1, 'a', 1), (2, 'b', 1.5), (3, 'c', x'00'), (4, 'd', cast(x'e9' as text));
create table "it's ""odd""; --" ("a b" text, "rowid" int, v, primary key ("a b", "rowid")) without rowid;
insert into "it's ""odd""; --" values ('k', 1, 0), ('k', 2, 0);
create table keyless (v);
insert into keyless values (1), (1), ('1'), (null);
create table null_key (k text primary key, v);
insert into null_key values (null, 1), (null, 1);
create table emptied (id integer primary key);
insert into emptied values (1), (2);
create table staff (id integer primary key, email text, gone, boss references staff on delete set null);
create unique index "where" on staff (email /* where */) where staff.gone is null -- the living
;
insert into staff values (1, 'a', null, null), (2, 'b', null, 1), (3, 'c', null, 2), (4, 'b', 1, null);
