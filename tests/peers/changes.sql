insert into plain select n, 'row ' || n, null from generate_series(2, 20) n;
update plain set note = 'é "☃"' where id = 2;
update plain set id = 21 where id = 3;
delete from plain where id = 4;
insert into pair values (9007199254740993, 'é', -0.05), (1, '', 12345678.90);
insert into priced values (1.5, '2026-01-02', '6ba7b810-9dad-11d1-80b4-00c04fd430c8');
insert into keyless values (1, 'a');
update keyless set n = 2;
delete from keyless;
truncate keyless;
insert into "Odd name" values (1, 'x');
insert into types (id) values (0);
insert into types values (
    1, true, -32768, 9223372036854775807, 1.1, 0.1, 7, -1234567890123456.7890, 128, 1.500, 'a', E'line\n\\', '\x00ff',
    '2026-01-02', '03:04:05.678', '23:59:59.999999', '03:04:05.6+05:45', '2026-01-02 03:04:05', '1969-12-31 23:59:59.000001',
    '2026-01-02 03:04:05.678+02', '2026-01-02 03:04:05+00', '1 year 2 mons -3 days 04:05:06.789',
    '6ba7b810-9dad-11d1-80b4-00c04fd430c8', '{"b": 1,  "a": 2}', '{"b": 1,  "a": 2}', '<a/>', 'ok',
    '10.0.0.0/8', '[1,5)', '{1,NULL,3}', '{a,"b, c",NULL,"NULL"}', '{1.50,-2}', '{2026-01-02}');
insert into types (id, f4, f8, free, day, stamp, zoned, numbers) values
    (2, 'NaN', '-Infinity', 1e30, 'infinity', 'infinity', 'infinity', '{}'),
    (3, 0, 1e300, 0, '-infinity', '-infinity', '-infinity', null),
    (4, null, null, -0.001, '0044-03-15 BC', '1500-01-01', '1900-01-01 00:00:00+00', null);
update types set flag = false where id = 1;
alter table plain add later integer;
insert into plain values (99, 'last', null, 1);
