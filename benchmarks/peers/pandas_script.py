"""What people write themselves: pandas to Delta, with a reject file."""

import sys

import pandas as pd
import pyarrow as pa
from deltalake import write_deltalake

source, out = sys.argv[1:]
text = pd.read_csv(source, dtype=str, keep_default_na=False)
typed = text.assign(
    id=text["id"].astype("int64"),
    birth_date=pd.to_datetime(text["birth_date"], format="%Y-%m-%d", errors="coerce").astype(
        pd.ArrowDtype(pa.date32())
    ),
    balance=text["balance"].astype(pd.ArrowDtype(pa.string())).astype(pd.ArrowDtype(pa.decimal128(12, 2))),
    active=text["active"] == "true",
    updated_at=pd.to_datetime(text["updated_at"], format="ISO8601", utc=True),
)
bad = typed["birth_date"].isna()
text[bad].to_csv(f"{out}/rejects.csv", index=False)
write_deltalake(f"{out}/patient", pa.Table.from_pandas(typed[~bad], preserve_index=False), mode="append")
