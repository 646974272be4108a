/* The two ways in which Qwen models write a call between <tool_call> and </tool_call>. A template
 * teaches one of them, but each format reads both. */
#pragma once

#include "inference/chat/calls/call.h"

/* {"name": "f", "arguments": {"a": 1}} */
extern const struct call_format call_format_qwen_json;
/* <function=f> <parameter=a> 1 </parameter> </function> */
extern const struct call_format call_format_qwen_tags;
