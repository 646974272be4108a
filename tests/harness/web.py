"""berthd's HTTP side, as a client sees it."""

import http.client
import re

from harness.broker import PATIENCE


class Web:
    """Of a broker that was started with --http."""

    def __init__(self, broker):
        self.port = int(re.findall(r"dashboard at http://\S+:(\d+)/", broker.log)[-1])
        self.url = f"http://127.0.0.1:{self.port}"

    def open(self, path, method="GET", **headers):
        """The response, not yet read. A context manager."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        connection.request(method, path, headers={"Connection": "close"} | headers)
        return connection.getresponse()

    def code(self, path, method="GET", **headers):
        with self.open(path, method, **headers) as response:
            return response.status

    def text(self, path, **headers):
        with self.open(path, **headers) as response:
            assert response.status == 200
            return response.read().decode()

    def metrics(self):
        """Each sample's value, by its name and labels as written."""
        lines = (line for line in self.text("/metrics").splitlines() if not line.startswith("#"))
        return {name: float(value) for name, _, value in (line.rpartition(" ") for line in lines)}
