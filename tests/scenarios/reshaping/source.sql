create table person (
    id int primary key, region text, bio text, pay numeric(8, 2), secret text, code text collate "C",
    shout text generated always as (upper(secret)) stored, twice int generated always as (id * 2) stored
);
alter table person alter bio set storage external;
insert into person values (1, 'EU', repeat('a', 9000), 10.05, 's', '11'), (2, 'US', repeat('b', 9000), 20, 's', '12'),
    (3, 'EU', null, null, 's', null), (4, null, 'd', 1, 's', '14');
create table empty (id int primary key, gone int);
