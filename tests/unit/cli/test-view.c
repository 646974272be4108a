#include "cli/view/status.h"
#include "client/lease/report.h"
#include "common/text.h"
#include "tests/unit/test.h"

#define LONG "a-name-that-goes-on-and-on-and-on-and-on-and-on-and-on-and-on-and-on-and-on-and-on"

/* Single quotes stand for double ones. */
static cJSON *parse(const char *text) {
    _cleanup_free_ char *json = strdup(text);
    cJSON *object = NULL;

    assert_non_null(json);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    assert_int_equal(json_parse_object(json, strlen(json), &object), 0);
    return object;
}

static char *render(struct terminal terminal, const char *text) {
    _cleanup_buffer_ struct buffer out = {0};
    _cleanup_json_ cJSON *status = parse(text);

    view_status(&terminal, &out, status);
    return buffer_take(&out);
}

static const char busy_host[] =
    "{'counters':{}, 'host':{'ram_total':8589934592, 'ram_available':4294967296,"
    "  'ram_floor':2147483648},"
    " 'gpus':[{'card':'gpu1', 'name':'Radeon', 'arch':'gfx1151', 'addr':'0000:c2:00.0', 'apu':true,"
    "  'scheduled':true, 'total':536870912, 'used':268435456, 'gtt_total':4294967296,"
    "  'gtt_used':null, 'hip_pool':'gtt', 'util_pct':97, 'temp_c':-1}],"
    " 'leases':[{'id':'train-7', 'card':'gpu1', 'user':'ann', 'command':'python train.py',"
    "  'age_seconds':125, 'pinned':true, 'gtt_used':1073741824, 'pid':42, 'tracking':'cgroup'}],"
    " 'waiting':[{'id':'eval-8', 'position':1, 'user':'bo', 'priority':'batch', 'age_seconds':3,"
    "  'reason':'gpu1 is held by train-7'}],"
    " 'squatters':[{'card':'gpu1', 'pid':9, 'name':'blender', 'used':1048576}]}";

TEST(status_shows_pools_holder_headroom_queue_and_stowaways) {
    _cleanup_free_ char *text = render((struct terminal){.columns = 80}, busy_host);

    assert_string_equal(text,
                        "gpu1  Radeon, gfx1151, APU, 0000:c2:00.0\n"
                        "  VRAM  [#############............] 256 MiB of 512 MiB\n"
                        "  GTT   [.........................] unknown of 4 GiB, HIP's pool\n"
                        "        97% load\n"
                        "  train-7  active, held 2m 05s, ann, interactive, pinned\n"
                        "    python train.py\n"
                        "    GTT 1 GiB, PID 42, tracked by cgroup\n"
                        "\n"
                        "Host headroom\n"
                        "  RAM   [######|######............] 4 GiB free of 8 GiB, floor 2 GiB\n"
                        "\n"
                        "Queue\n"
                        "  1. eval-8  waited 3 s, bo, batch\n"
                        "     gpu1 is held by train-7\n"
                        "\n"
                        "Stowaways (GPU processes outside every lease)\n"
                        "  blender  PID 9 on gpu1, VRAM 1 MiB\n");
}

TEST(users_text_neither_overflows_nor_acts_on_the_terminal) {
    static const char status[] =
        "{'gpus':[{'card':'gpu1', 'name':'" LONG "', 'probe_error':'" LONG "', 'total':1}],"
        " 'leases':[{'id':'\\u001b[2J" LONG "', 'card':'gpu1', 'user':'" LONG "',"
        "  'command':'a\\nb\\r" LONG "', 'reason':'" LONG " " LONG "'}, {'card':'gone'}],"
        " 'waiting':[{'id':'" LONG "', 'reason':'\\u0007" LONG "'}],"
        " 'squatters':[{'name':'\\u001b]0;x'}]}";

    for (unsigned columns = 40; columns <= 120; columns++) {
        _cleanup_free_ char *text = render((struct terminal){.columns = columns}, status);

        assert_null(strpbrk(text, "\033\r\a"));
        for (const char *line = text; *line; line = strchr(line, '\n') + 1)
            assert_in_range(strcspn(line, "\n"), 0, columns);
    }
}

TEST(the_closing_report_tells_each_outcome) {
    static const char *const cases[][2] = {
        {"{'op':'freed', 'apu':true, 'peak':1048576, 'gtt_peak':2147483648}",
         "peak VRAM 1 MiB, GTT 2 GiB; both pools came back"},
        {"{'op':'freed', 'apu':false, 'peak':null}", "peak VRAM unknown; the memory came back"},
        {"{'op':'freed', 'gtt_residual':4194304}", "but for 4 MiB of GTT"},
        {"{'op':'freed', 'outcome':'written_off', 'residual':1048576, 'gtt_residual':1048576}",
         "1 MiB of VRAM and 1 MiB of GTT did not come back"},
        {"{'op':'stuck', 'reason':'GTT is not back'}", "stuck: GTT is not back"},
    };

    for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
        _cleanup_buffer_ struct buffer out = {0};
        _cleanup_json_ cJSON *ending = parse(cases[i][0]);

        report_ending(&out, ending);
        assert_non_null(strstr(buffer_string(&out), cases[i][1]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(status_shows_pools_holder_headroom_queue_and_stowaways),
        cmocka_unit_test(users_text_neither_overflows_nor_acts_on_the_terminal),
        cmocka_unit_test(the_closing_report_tells_each_outcome),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
