-- Partitioned otherwise than at the source. The other tables are created, without partitions.
create table event (day int, what text) partition by list (what);
create table event_a partition of event for values in ('a');
create table event_rest partition of event default;
