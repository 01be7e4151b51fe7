"""Prints a stream's row changes as JSON lines, knowing only the schema: read_avro.py AVSC < RECORDS

Each record follows its length, in four bytes.
"""

import io
import json
import sys
from pathlib import Path

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

schema = fastavro.parse_schema(json.loads(Path(sys.argv[1]).read_text()))
header = b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


def decode(record):
    assert record.startswith(header)
    return fastavro.schemaless_reader(io.BytesIO(record[len(header) :]), schema)


def row(table, values):
    cells = zip(table["columns"], values, strict=True)
    return {column["name"]: "\\x" + own.hex() if isinstance(own, bytes) else own for column, own in cells if own != {}}


fragments = b""
while length := sys.stdin.buffer.read(4):
    message = decode(sys.stdin.buffer.read(int.from_bytes(length)))
    if fragment := message["fragment"]:
        fragments += fragment["bytes"]
        if not fragment["last"]:
            continue
        message, fragments = decode(fragments), b""
    for change in (change for entry in message["entries"] for change in entry.get("changes", []) if "op" in change):
        table = message["tables"][change["table"]]
        rows = {side: row(table, change[side]) for side in ("old", "new") if change[side]}
        print(json.dumps({"op": change["op"].lower(), "table": "{schema}.{name}".format(**table["name"]), **rows}))
