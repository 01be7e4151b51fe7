update pair set a = 10 where a = 1;
update pair set v = 1 where a = 10;
update pair set a = 1, b = 'moved' where a = 2;
delete from pair where a = 3;
insert into pair values ('k', 3, 7);
update pair set v = v;
update keyless set note = 'one of two' where ctid = '(0,1)';
delete from keyless where n::text = '1.00' or n is null;
insert into keyless values (2, null, null), (2, null, null);
update only_unique set code = 'b';
update shifted set id = id + 1;
insert into computed (v) values (2);
update computed set v = v + 10;
insert into no_columns select from generate_series(1, 2);
delete from no_columns where ctid = '(0,1)';
update base set id = 2;
truncate only base;
insert into base values (3);
select format('update wide set %s', string_agg(format('c%s = id + %s', i, i), ', ')) from generate_series(1, 1599) i \gexec
