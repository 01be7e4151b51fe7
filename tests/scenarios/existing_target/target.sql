-- Other column order, a column of its own, a trigger, cascades, and a row from an earlier load.
create table parent (
    note text default 'new',
    email text unique,
    shout text generated always as (upper(email)) stored,
    id int generated always as identity primary key
);
create table child (id serial primary key, parent int references parent on delete cascade on update cascade);
create table scratch (id int primary key, parent int references parent);
insert into parent (id, email, note) overriding system value values (4, 'stale', 'kept');
create table audit (op text);
create function audit() returns trigger language plpgsql as $$ begin insert into audit values (tg_op); return new; end $$;
create trigger audit after insert or update or delete on parent for each row execute function audit();
