/* The two ways in which Qwen models write a call between <tool_call> and </tool_call>:
 *
 *     {"name": "f", "arguments": {"a": 1}}
 *     <function=f> <parameter=a> 1 </parameter> </function> */
#pragma once

#include "common/json.h"

#define TOOL_CALL_OPEN "<tool_call>"
#define TOOL_CALL_CLOSE "</tool_call>"
#define TOOL_CALL_FUNCTION "<function="

struct tool_call {
    char *name;
    char *arguments; /* a JSON object */
};

/* `tools` give the types that the second form leaves out. -EBADMSG if it is neither. */
int tool_call_parse(const char *text, const cJSON *tools, struct tool_call *ret);
void tool_call_done(struct tool_call *call);
