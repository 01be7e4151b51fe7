create table t (id integer primary key, name varchar(20) not null, ratio real, price decimal(10, 2), ok boolean, raw blob, at datetime);
insert into t values (1, 'one', 0.1, 1.5, 1, x'00ff', '2026-01-02 03:04:05'), (2, 'two', 1e300, 2, 0, null, null);
