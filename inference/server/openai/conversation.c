#include "inference/server/openai/conversation.h"

#include "common/text.h"
#include "inference/chat/calls/tools.h"

struct chat_options {
    const cJSON *tools, *template_arguments, *reasoning;
    const char *reasoning_effort;
    bool parallel_tool_calls, add_generation_prompt, continue_final_message;
};

#define OPTION(name) offsetof(struct chat_options, name)

static const struct json_field fields[] = {
    {"tools", JSON_FIELD_ARRAY, OPTION(tools), false},
    {"parallel_tool_calls", JSON_FIELD_BOOL, OPTION(parallel_tool_calls), false},
    {"chat_template_kwargs", JSON_FIELD_OBJECT, OPTION(template_arguments), false},
    {"reasoning_effort", JSON_FIELD_STRING, OPTION(reasoning_effort), false},
    {"reasoning", JSON_FIELD_OBJECT, OPTION(reasoning), false},
    {"add_generation_prompt", JSON_FIELD_BOOL, OPTION(add_generation_prompt), false},
    {"continue_final_message", JSON_FIELD_BOOL, OPTION(continue_final_message), false},
    {0},
};

static int choose_tools(struct api_request *request, const cJSON *tools,
                        struct chat_request *chat) {
    static const char *const modes[] = {
        [TOOLS_NONE] = "none", [TOOLS_AUTO] = "auto", [TOOLS_REQUIRED] = "required"};
    const cJSON *choice = json_get(request->json, "tool_choice"), *tool;
    const cJSON *allowed = json_get(choice, "allowed_tools");
    cJSON *callable = cJSON_IsObject(choice) ? json_set_array(chat->scratch, NULL) : NULL;
    const char *word = choice ? cJSON_GetStringValue(choice) ?: "" : "auto";

    if (allowed) {
        word = json_get_string(allowed, "mode", "auto");
        cJSON_ArrayForEach(tool, json_get(allowed, "tools"))
            json_set_string(callable, NULL, tool_name(tool));
    } else if (!isempty(tool_name(choice))) {
        word = "required";
        chat->rules.single_call = true;
        json_set_string(callable, NULL, tool_name(choice));
    }

    int mode = TEXT_LOOKUP(modes, word);
    if (mode < 0)
        return api_reject(request, "tool_choice",
                          "tool_choice must be none, auto, required, a function or allowed_tools");
    return chat_request_offer_tools(chat, request, tools, mode, callable);
}

/* Clients have several ways to switch thinking on and off. `chat_template_kwargs` wins over all. */
static int add_thinking(struct api_request *request, const struct chat_options *options,
                        struct chat_request *chat) {
    const cJSON *enable = json_get(request->json, "enable_thinking");
    const cJSON *think = json_get(request->json, "think");

    if (enable && !cJSON_IsBool(enable))
        return api_reject(request, "enable_thinking", "enable_thinking must be true or false");
    if (think && !cJSON_IsBool(think) && !cJSON_IsString(think))
        return api_reject(request, "think", "think must be true, false or an effort");

    enable = enable ?: cJSON_IsBool(think) ? think : json_get(options->reasoning, "enabled");
    if (enable)
        json_set_bool(chat->variables, "enable_thinking", cJSON_IsTrue(enable));
    chat_request_set_effort(
        chat, options->reasoning_effort
                  ?: json_get_string(options->reasoning, "effort", cJSON_GetStringValue(think)));
    return 0;
}

static int limit_thinking(struct api_request *request, const cJSON *reasoning,
                          struct chat_request *chat) {
    static const char *const keys[] = {"reasoning_budget_tokens", "thinking_budget_tokens"};

    int r = chat_request_read_limit(request, "reasoning.max_tokens",
                                    json_get(reasoning, "max_tokens"), &chat->max_thinking_tokens);
    for (size_t i = 0; r == 0 && i < ELEMENTSOF(keys); i++)
        r = chat_request_read_limit(request, keys[i], json_get(request->json, keys[i]),
                                    &chat->max_thinking_tokens);
    return r;
}

int openai_read_conversation(struct api_request *request, struct chat_request *chat) {
    struct chat_options options = {.parallel_tool_calls = true, .add_generation_prompt = true};
    struct conversation *conversation = &chat->conversation;
    const cJSON *variable;

    int r = api_request_read_fields(request, fields, &options);
    if (r < 0)
        return r;

    chat->is_conversation = true;
    chat->parameter = "messages";
    chat->rules.single_call = !options.parallel_tool_calls;
    conversation->messages = json_get(request->json, "messages");
    if (options.continue_final_message)
        conversation->end = END_IN_LAST_MESSAGE;
    else if (!options.add_generation_prompt)
        conversation->end = END_AS_IT_STANDS;
    cJSON_ArrayForEach(variable, options.template_arguments)
        json_borrow(chat->variables, variable->string, variable);

    ignored_add_unknown(chat->ignored, "reasoning.", options.reasoning,
                        "effort enabled max_tokens");
    r = choose_tools(request, options.tools, chat) ?: add_thinking(request, &options, chat);
    return r ?: limit_thinking(request, options.reasoning, chat);
}
