# yaml-language-server: $schema=../docs/alluvion.schema.json
# `alluvion run` loads the syncs below. Paths are relative to this file, and ${NAME} reads the environment.
syncs:
  shop:
    source: orders.jsonl # a file, a folder or a glob
    destination: warehouse.duckdb
    tables:
      orders:
        key: [id] # with a key, runs merge: an order that leaves the file is flagged as deleted
        columns:
          items: {key: [sku]} # an item is known by its sku, not by its place in the array
          items.price: {type: "decimal(12,2)"}
