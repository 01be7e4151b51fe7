create function noise(bytes int) returns text language sql
    return (select string_agg(md5(i::text || bytes), '') from generate_series(1, bytes / 32) i);
create table doc (id int primary key, n int, body text, raw bytea);
insert into doc values (1, 0, noise(5000000), noise(3000000)::bytea), (2, 0, noise(100000), null);
create table key_only (id int primary key, n int, body text);
insert into key_only values (1, 0, noise(100000)), (2, 0, noise(200000));
