"""Short ways to send files and to read what became of them."""

PLAN = {"id": "string", "plan": "string"}
DATED = "p/{day:%Y-%m-%d}*.csv"
FORGIVING = {"errors": {"mode": "forgiving"}}


def send(box, path, rows, modified=None, header="id,plan"):
    """`rows` is separated by spaces."""
    return box.put(path, "".join(f"{line}\n" for line in [header, *rows.split()]), modified)


def shown(box, target, *columns):
    """The rows as `send` takes them."""
    return " ".join(
        ",".join("" if value is None else str(value) for value in row) for row in box.rows(target, *columns)
    )


def versions(box, history, *columns):
    """Each with the days of the month from and until which it holds."""
    rows = box.rows(history, *columns or ("id", "plan"), "valid_from", "valid_to")
    in_order = sorted(rows, key=lambda row: (row[0], row[-2]))
    return " ".join(
        f"{','.join(map(str, values))}:{start.day}-{end.day if end else ''}" for *values, start, end in in_order
    )


def add_history(box, name, entity, **more):
    history = {"kind": "history", "of": entity, **more} | box.target_defaults
    return box.configure(targets=box.settings["targets"] | {name: history})
