"""Checks TOML files against a JSON Schema: validate.py SCHEMA FILE..."""

import json
import sys
from pathlib import Path

import jsonschema
import tomllib

schema = json.loads(Path(sys.argv[1]).read_text())
for name in sys.argv[2:]:
    jsonschema.validate(tomllib.loads(Path(name).read_text()), schema)
