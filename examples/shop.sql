-- A small shop in Postgres, for the tutorial and the recipes.
create table customers (
    id integer primary key,
    name text not null,
    email text not null
);

create table products (
    sku text primary key,
    name text not null,
    price numeric(8, 2) not null,
    updated_at timestamptz not null default now()
);

insert into customers values
    (1, 'Ana Ribeiro', 'ana@example.com'),
    (2, 'Jonas Weiß', 'jonas@example.com'),
    (3, 'Mei Tanaka', 'mei@example.com');

insert into products values
    ('KETTLE', 'Kettle', 39.50, '2026-01-10 09:00Z'),
    ('MUG', 'Mug', 7.25, '2026-02-14 12:00Z'),
    ('TEAPOT', 'Teapot', 54.00, '2026-03-01 08:30Z');
