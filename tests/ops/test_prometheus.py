"""The metrics, the alert rules and the Grafana queries, against promtool and a real Prometheus."""

import contextlib
import json
import re
import shutil
import socket
import subprocess
import urllib.parse
import urllib.request

from harness.broker import wait_until
from harness.host import GIB, REPOSITORY
from harness.web import Web

CONTRIB = REPOSITORY / "contrib"


def promtool(*words, **options):
    result = subprocess.run(["promtool", *words], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def test_promtool_accepts_the_files_and_each_alert_fires_at_its_threshold(host, start_broker):
    promtool("check", "config", CONTRIB / "prometheus/prometheus.yml")
    promtool("test", "rules", REPOSITORY / "tests/ops/alerts.yml")
    promtool("check", "metrics", input=Web(start_broker(host, "--http", "0")).text("/metrics"))


def start_prometheus(host, broker, folder):
    """Returns a function that runs a query."""
    shutil.copy(CONTRIB / "prometheus/alerts.yml", folder)
    config = (CONTRIB / "prometheus/prometheus.yml").read_text()
    config = config.replace("9477", str(Web(broker).port)).replace("15s", "1s")
    (folder / "prometheus.yml").write_text("global: {evaluation_interval: 1s}\n" + config)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    host.spawn("prometheus", *flags, f"--web.listen-address={address}", cwd=folder)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def query(expression):
        url = f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}"
        with contextlib.suppress(OSError), opener.open(url) as response:
            return json.load(response)["data"]["result"]

    return query


def test_a_real_prometheus_raises_alerts_and_answers_every_panel(host, start_broker, tmp_path):
    broker = start_broker(host, "--http", "0", "--release-grace", "0")
    query = start_prometheus(host, broker, tmp_path)

    holder = broker.acquire('<script>"\n')
    host.leak("gtt", GIB)
    holder.send("release").expect("stuck")
    host.start_outsider(gtt=2 * GIB)
    host.set_ram_available(3 * GIB)

    expected = {"BerthLeaseStuck", "BerthLargeStowaway", "BerthLowHeadroom"}

    def alerts():
        return {row["metric"]["alertname"] for row in query("ALERTS") or []}

    wait_until(lambda: alerts() == expected, alerts)

    dashboard = json.loads((CONTRIB / "grafana/berth.json").read_text())
    panels = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    alerting = re.findall(r"berth_\w+", (CONTRIB / "prometheus/alerts.yml").read_text())
    alerting.remove("berth_host_machine_headroom_bytes")  # only a container has it
    for expression in panels + alerting:
        wait_until(lambda e=expression: query(e.replace("$instance", ".+")), expression)

    host.bind(None)
    wait_until(lambda: "BerthOutage" in alerts(), alerts)
    broker.kill()
    wait_until(lambda: alerts() == {"BerthDown"}, alerts)
