"""Makes the chart's README from its values.yaml: `python charts/readme.py`."""

import re
from pathlib import Path

CHART = Path(__file__).with_name("apexq")
HEAD = """# The apexq chart

Beats, a Deployment of workers for each queue, the dashboard and optionally Redis.
[Deployment](../../docs/how-to/deployment.md) shows how to use it.
`charts/readme.py` makes this page from [values.yaml](values.yaml).

| Value | Default | |
|---|---|---|
"""


def readme():
    rows, path, comment = [], [], []
    for line in (CHART / "values.yaml").read_text().splitlines():
        if line.lstrip().startswith("#"):
            comment.append(line.lstrip("# "))
        elif found := re.fullmatch(r"( *)(\w+): ?(.*)", line):
            indent, key, default = found.groups()
            path[len(indent) // 2 :] = [key]
            if default or comment:
                shown = f"`{default}`" if default else ""
                rows.append(f"| `{'.'.join(path)}` | {shown} | {' '.join(comment)} |\n")
            comment = []
    return HEAD + "".join(rows)


if __name__ == "__main__":
    (CHART / "README.md").write_text(readme())
