-- Run after scripts/workloads/schema.sql, whose `bank` tables this adds to.
drop table acc_transaction;

-- Counts the transactions of `bank`. The target keeps its history, so that shows each change and their order.
create table relay (id integer primary key, n bigint not null);
-- Written on both sides, and resolved by `delta`.
create table tally (id integer primary key, n bigint not null);
-- The target refuses some of these for a while.
create table orders (id integer primary key, total integer not null);
-- Masked, reloaded and altered. An update of all its rows takes several messages.
create table catalog (id integer primary key, version integer not null, card text not null, pad text not null);
-- Filtered at staging.
create table noise (id bigint primary key);
-- Uses up the room that a file on a full disk still has inside.
create table ballast (id serial primary key, pad text not null);

create function stamp() returns trigger language plpgsql as $$
begin
    new.updated_at := clock_timestamp();
    return new;
end $$;

do $$
declare
    name text;
begin
    for name in select tablename from pg_tables where schemaname = 'public' loop
        execute format('alter table %I add updated_at timestamptz', name);
        execute format('create index on %I (updated_at)', name);
        execute format('create trigger stamp before insert or update on %I for each row execute function stamp()', name);
    end loop;
end $$;

insert into branch select i, 0 from generate_series(1, 10) i;
insert into teller select i, 0 from generate_series(1, 20) i;
insert into account select i, 0, 'account ' || i from generate_series(1, 200) i;
insert into relay values (1, 0);
insert into tally values (1, 0);
insert into catalog select i, 0, (4000000000 + i)::text, repeat(md5(i::text), 100) from generate_series(1, 300) i;

create procedure bank(who integer, delta integer) language plpgsql as $$
declare
    turn bigint;
begin
    update relay set n = n + 1 returning n into turn;
    update account set balance = balance + delta where id = who;
    update teller set balance = balance + delta where id = 1 + who % 20;
    update branch set balance = balance + delta where id = 1 + who % 10;
    insert into history values (turn, who, delta, now());
    if turn % 5 = 0 then
        update tally set n = n + delta;
        insert into noise values (turn);
    end if;
end $$;
