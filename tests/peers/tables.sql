-- The tables that Freshet and Debezium both capture. changes.sql follows.
create type mood as enum ('sad', 'ok');
create domain small as smallint;
create table plain (id integer primary key, name text not null, note varchar(20));
create table pair (a bigint, b text, amount numeric(10,2), primary key (b, a));
create table priced (price numeric(6,1), day date, tag uuid, primary key (price, day, tag));
create table keyless (n integer, t text);
create table "Odd name" (id integer primary key, "a ""b""" text);
create table types (
    id integer primary key, flag boolean, i2 smallint, i8 bigint, f4 real, f8 double precision, own small,
    fixed numeric(20,4), whole numeric(5), free numeric, c char(3), t text, bytes bytea,
    day date, time3 time(3), time6 time, zoned_time timetz, stamp0 timestamp(0), stamp timestamp,
    zoned timestamptz, zoned3 timestamptz(3), span interval, u uuid, j json, jb jsonb, x xml, mood mood,
    address inet, span_of int4range, numbers integer[], words text[], prices numeric(6,2)[], days date[]);
insert into plain values (1, 'copied', null);
