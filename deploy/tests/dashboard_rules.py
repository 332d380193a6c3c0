"""Prints a dashboard's queries as recording rules, which promtool can parse."""

import json
import sys
from pathlib import Path

panels = json.loads(Path(sys.argv[1]).read_text())["panels"]
queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
rules = [
    {"record": f"query:{number}", "expr": query.replace("$__rate_interval", "1m")}
    for number, query in enumerate(queries)
]
print(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
