create table t (id int primary key, name text, amount numeric, doc json, code int);
insert into t select i, 'row', 1, '{}', i from generate_series(1, 9) i;
create table keyless (n int);
insert into keyless values (1);
create table narrow (id int primary key, extra int);
create table login (id int primary key, email varchar(40), code int);
insert into login values (1, 'Ann@example.com', 1);
