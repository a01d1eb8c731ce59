import re
import tomllib

from tests.support.cluster import ROOT


def test_the_chart_has_the_version_of_the_package():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = (ROOT / "charts/apexq/Chart.yaml").read_text()
    assert re.findall(r"^(?:version|appVersion): (.*)", chart, re.MULTILINE) == [version, version]
