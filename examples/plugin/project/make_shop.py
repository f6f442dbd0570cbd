"""Adds two orders to shop.db, which stands in for an application's database."""

import sqlite3
from contextlib import closing
from pathlib import Path

with closing(sqlite3.connect(Path(__file__).with_name("shop.db"))) as connection, connection:
    connection.execute("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY AUTOINCREMENT, customer, total)")
    connection.execute("INSERT INTO orders (customer, total) VALUES ('C1', '19.90'), ('C2', '5.00')")
