-- Apply creates the other tables.
create table tally (id integer primary key, n bigint not null, updated_at timestamptz, own bigint not null default 0);

create table barred (id integer primary key);
create function is_barred(integer) returns boolean language sql as 'select $1 in (select id from public.barred)';
create table purchases (id integer primary key check (not is_barred(id)), total integer not null, updated_at timestamptz);
