#include "inference/chat/calls/formats.h"

#include <string.h>

#define SPACE "[ \\n]{0,8}"
#define NAME_KEY "\\{" SPACE "\"name\": ?\""
#define ARGUMENTS_KEY "\"," SPACE "\"arguments\": ?"
#define CALL_ID "[a-zA-Z0-9]{9}"

/* The first match counts, so a more particular format comes before a more general one. */
static const struct call_format formats[] = {
    /* gpt-oss: <|channel|>commentary to=functions.f <|constrain|>json<|message|>{"a": 1} */
    {
        .signs = {"<|channel|>", "functions."},
        .markers = {"<|constrain|>"},
        .before_name = "(<\\|channel\\|>(commentary|analysis))? to=functions\\.",
        .after_name = "(<\\|channel\\|>commentary)?( ?<\\|constrain\\|>json| json)?<\\|message\\|>",
        .after_arguments = "",
        .one_call = true,
        .in_channels = true,
    },
    /* Gemma 4: <|tool_call>call:f{a:1,b:<|"|>text<|"|>}<tool_call|> */
    {
        .signs = {"<|tool_call>call:"},
        .markers = {"<|tool_call>", "<tool_call|>", "<|\"|>"},
        .openers = {"<|tool_call>"},
        .before_name = "<\\|tool_call>call:",
        .after_name = "",
        .after_arguments = "<tool_call\\|>",
        .syntax = {.quote = "<|\"|>"},
    },
    /* Qwen3-Coder and Qwen3.5: <function=f> <parameter=a> 1 </parameter> </function>, each on a
     * line of its own. They sometimes leave out the <tool_call> around it. */
    {
        .signs = {"<tool_call>", "<function="},
        .markers = {"<tool_call>", "</tool_call>"},
        .openers = {"<tool_call>", "<function="},
        .before_name = "(<tool_call>\\n?)?<function=",
        .after_name = ">\\n",
        .after_arguments = "</function>(\\n?</tool_call>)?",
        .syntax = {.tag_open = "<parameter=", .tag_middle = ">\n", .tag_close = "</parameter>"},
    },
    /* Mistral Small 3.2, Devstral and Ministral: [TOOL_CALLS]f[CALL_ID]abc123xyz[ARGS]{"a": 1} */
    {
        .signs = {"[TOOL_CALLS]", "[ARGS]"},
        .markers = {"[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"},
        .openers = {"[TOOL_CALLS]"},
        .before_name = "\\[TOOL_CALLS\\]",
        .after_name = "(\\[CALL_ID\\]" CALL_ID ")?\\[ARGS\\]",
        .after_arguments = "",
        .short_ids = true,
    },
    /* Mistral Nemo: [TOOL_CALLS][{"name": "f", "arguments": {"a": 1}, "id": "abc123xyz"}] */
    {
        .signs = {"[TOOL_CALLS]"},
        .markers = {"[TOOL_CALLS]"},
        .openers = {"[TOOL_CALLS]"},
        .before_name = "\\[TOOL_CALLS\\] ?\\[" SPACE NAME_KEY,
        .after_name = ARGUMENTS_KEY,
        .after_arguments = "(," SPACE "\"id\": ?\"" CALL_ID "\")?" SPACE "\\}",
        .before_next_name = "," SPACE NAME_KEY,
        .after_last = SPACE "\\]",
        .short_ids = true,
    },
    /* Llama 3.1 to 3.3: {"name": "f", "parameters": {"a": 1}}, as the whole reply. */
    {
        .signs = {"ipython", "\"parameters\": "},
        .markers = {"<|python_tag|>"},
        .openers = {"<|python_tag|>"},
        .before_name =
            "(<\\|python_tag\\|>)?\\{" SPACE "(\"type\": ?\"function\"," SPACE ")?\"name\": ?\"",
        .after_name = "\"," SPACE "\"parameters\": ?",
        .after_arguments = SPACE "\\}",
        .one_call = true,
    },
    /* Qwen2.5, Qwen3 and Hermes: <tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>. GLM
     * has the same tag around a form of its own. This stays last, as the generic format. */
    {
        .signs = {"<tool_call>"},
        .foreign_sign = "arg_key",
        .markers = {"<tool_call>", "</tool_call>"},
        .openers = {"<tool_call>"},
        .before_name = "<tool_call>" SPACE NAME_KEY,
        .after_name = ARGUMENTS_KEY,
        .after_arguments = SPACE "\\}" SPACE "</tool_call>",
    },
};

const struct call_format *call_format_detect(const char *source) {
    for (const struct call_format *f = formats; f < formats + ELEMENTSOF(formats); f++)
        if (strstr(source, f->signs[0]) && strstr(source, f->signs[1] ?: "") &&
            !(f->foreign_sign && strstr(source, f->foreign_sign)))
            return f;
    return NULL;
}

const struct call_format *call_format_generic(void) {
    return &formats[ELEMENTSOF(formats) - 1];
}
