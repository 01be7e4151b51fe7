create table sale (id int, region text, v int, primary key (id, region)) partition by list (region);
create table sale_eu partition of sale for values in ('eu') partition by range (id);
create table sale_eu_low partition of sale_eu for values from (0) to (100);
-- Attached, with its columns in another order.
create table sale_us (v int, region text not null, id int not null);
alter table sale attach partition sale_us for values in ('us');
insert into sale values (1, 'eu', 0), (2, 'eu', 0), (3, 'us', 0);

create table event (day int, what text) partition by range (day);
create table event_1 partition of event for values from (0) to (10);
create table event_2 partition of event for values from (10) to (20);
insert into event values (1, 'a'), (11, 'b');

create table bucket (id int primary key) partition by hash (id);
create table bucket_0 partition of bucket for values with (modulus 2, remainder 0);
create table bucket_1 partition of bucket for values with (modulus 2, remainder 1);
insert into bucket select generate_series(1, 10);

create table split (id int primary key) partition by range (id);
create table split_low partition of split for values from (0) to (10);
create table split_rest partition of split default;
insert into split values (1), (15), (25);

create table rotated (id int primary key) partition by range (id);
create table rotated_rest partition of rotated default;
insert into rotated values (1);
