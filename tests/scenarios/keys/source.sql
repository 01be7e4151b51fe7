create table pair (b text, a int, v int, primary key (a, b));
insert into pair select 'k', i, 0 from generate_series(1, 4) i;
create table keyless (n numeric, doc json, note text);
insert into keyless values (1.0, '{}', null), (1.0, '{}', null), (1.00, '{}', null), (null, null, null);
create table only_unique (code text not null unique, v int);
insert into only_unique values ('a', 1);
create table shifted (id int primary key deferrable, v int);
insert into shifted values (1, 0), (2, 0), (3, 0);
create table computed (id int generated always as identity primary key, v int, twice int generated always as (v * 2) stored);
insert into computed (v) values (1);
create table no_columns ();
insert into no_columns default values;
create table base (id int primary key);
create table heir (extra int) inherits (base);
insert into base values (1);
insert into heir values (1, 1);
create table empty (id int primary key);
select format('create table wide (id int primary key, %s)', string_agg(format('c%s int2 default 0', i), ', '))
from generate_series(1, 1599) i \gexec
insert into wide (id) values (1), (2);
create schema extensions;
create extension ltree schema extensions;
create table tree (path extensions.ltree primary key, label text collate "C");
insert into tree values ('a.b', '');
