-- Changes one customer at the target and then at the source, which makes the exception warehouse-1.

-- This runs at every `docker compose up`.
select exists (select from example.conflict) as planted \gset
\if :planted
    \echo The conflict was planted earlier.
    \quit
\endif

\connect warehouse - target
set statement_timeout = '2min';
do $$
begin
    loop
        if to_regclass('public.customer') is not null then
            update customer set email = 'ada@warehouse.example' where id = 1;
            exit when found;
        end if;
        -- Hold no lock while Freshet is still copying.
        commit;
        perform pg_sleep(0.2);
    end loop;
end $$;

\connect shop - source
begin;
update customer set email = 'ada@shop.example' where id = 1;
insert into example.conflict default values;
commit;

\connect warehouse - target
set statement_timeout = '2min';
do $$
begin
    while not exists (select from freshet.exceptions) loop
        perform pg_sleep(0.2);
    end loop;
end $$;
\echo Customer 1 was changed on both sides, and the exception is stored.
