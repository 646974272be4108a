"""An agent's turns under each published template: no request may fail because it has tools."""

import json

from harness.worker import Worker, tiny_model_with_template, user

CHAT = "/v1/chat/completions"
SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo"]}, "days": {"type": "integer", "const": 3}},
    "required": ["city", "days"],
}
FORECAST = {"type": "function", "function": {"name": "forecast", "parameters": SCHEMA}}
TOOLS = [FORECAST, {"type": "function", "function": {"name": "bare"}}]

# These take no ordinary conversation, with or without tools, in jinja2 either. Four are for speech.
# The others need a language code, variables of their own, or thinking in every earlier reply.
NOT_FOR_CHAT = {
    "MiniMaxAI-MiniMax-Music3-tts",
    "Zyphra-ZONOS3-Mini-tts",
    "hexgrad-Kokoro-82M-tts",
    "n4ze3m-tiny-voca-tts",
    "google-translategemma-4b-it",
    "fireworks-ai-llama-3-firefunction-v2",
    "IFM-K2-Horizon",
}


def problem_of(api):
    """The tiny model knows no other template, so only the grammar makes its call right."""
    messages = [{"role": "system", "content": "Be brief."}, user("Oslo?")]
    body = {"messages": messages, "tools": TOOLS, "temperature": 0, "max_tokens": 300}
    forced = {"tool_choice": FORECAST, "reasoning_budget_tokens": 2}
    message = api.chat(body | forced)["choices"][0]["message"]
    calls = message.get("tool_calls", [])
    if [json.loads(c["function"]["arguments"]) for c in calls] != [{"city": "Oslo", "days": 3}]:
        return f"the reply is {message}"

    calls.append({"id": "second", "type": "function", "function": {"name": "bare"}})
    results = ["sleet-first", "hail-second"]
    messages.append(message)
    for call, result in zip(calls, results, strict=True):
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    messages += [{"role": "system", "content": "a-late-note"}, user("the-last-question")]
    prompt = api.ask("/apply-template", body)["prompt"]
    lost = [text for text in [*results, "a-late-note", "the-last-question"] if text not in prompt]
    return f"the prompt lacks {lost}" if lost else None


def test_each_template_gives_a_valid_call_and_takes_its_result(llama_cpp_models, tmp_path):
    paths = sorted(llama_cpp_models.glob("templates/*.jinja"))
    problems = {}
    for path in paths:
        model = tiny_model_with_template(tmp_path / "model.gguf", path.read_text())
        with Worker(model, context=4096) as worker, worker.api() as api:
            try:
                problems[path.stem] = problem_of(api)
            except AssertionError as refusal:
                problems[path.stem] = str(refusal)
    assert len(paths) == 82
    assert {name for name in problems if problems[name]} == NOT_FOR_CHAT, problems
