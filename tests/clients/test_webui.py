"""A real Open WebUI in a browser. OPEN_WEBUI names its program, if that is not in PATH."""

import re

import pytest
from harness.gateway import KEY
from harness.models import EXCHANGES
from harness.webui import BROWSER, PROGRAM, WebUi

TOOL = '''
class Tools:
    def get_weather(self, city: str) -> str:
        """The weather in a city."""
        return {"Oslo": "snow"}[city]
'''


@pytest.mark.skipif(not (PROGRAM and BROWSER), reason="no Open WebUI or no chromium")
def test_open_webui_calls_a_tool_and_shows_the_answer(gateway, recipe, tmp_path):
    code = recipe("Open WebUI").replace('"$BERTH_API_KEY"', KEY)
    with WebUi(tmp_path, gateway.url, env=dict(re.findall(r"export (\w+)=(\S+)", code))) as ui:
        tool = {"id": "weather", "name": "Weather", "content": TOOL, "meta": {"description": ""}}
        ui.call("/api/v1/tools/create", tool)
        ui.set_parameters(temperature=0, function_calling="native")
        ui.new_chat("agent", "&tools=weather")
        ui.type(EXCHANGES["tool_call"]["question"])
        ui.expect_reply(EXCHANGES["tool_result"]["answer"])
        assert "get_weather" in ui.page.locator(".chat-assistant").last.inner_text()
