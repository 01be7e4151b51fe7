create table parent (
    id int generated always as identity primary key,
    email text unique,
    shout text generated always as (upper(email)) stored
);
create table child (id serial primary key, parent int references parent on delete cascade on update cascade);
create table scratch (id int primary key, parent int references parent);
insert into parent (email) values ('a'), ('b'), ('c'), ('d');
insert into child (parent) values (1), (3), (4);
insert into scratch values (1, 1);
