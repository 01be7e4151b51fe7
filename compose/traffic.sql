-- Two orders a second, each in one transaction with its product's tally.

with pick as (
    select 1 + floor(random() * 5)::integer as customer_id,
           1 + floor(random() * 4)::integer as product_id,
           1 + floor(random() * 3)::integer as quantity
), sale as (
    update product set units_sold = units_sold + quantity
    from pick
    where id = product_id
    returning customer_id, product_id, quantity, price * quantity as total
)
insert into orders (customer_id, product_id, quantity, total)
select * from sale
\watch 0.5
