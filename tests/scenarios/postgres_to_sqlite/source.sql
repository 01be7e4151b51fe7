create table t (
    id bigint primary key, ok bool, price numeric, ratio float8, at timestamptz, raw bytea, tags text[], code int unique
);
insert into t values
    (1, true, 12345678901234567890.123456789, 'NaN', '2026-01-02 03:04:05.678+02', '\x00ff', '{a}', 1),
    (2, false, 1.50, 0.1, 'infinity', null, null, 2),
    (3, null, null, null, null, null, null, 3);
create schema crm;
create table crm.t (note text);
insert into crm.t values ('a'), ('a');
