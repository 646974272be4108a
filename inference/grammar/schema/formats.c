#include "inference/grammar/schema/formats.h"

#include "common/text.h"

#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define DAY                                                                     \
    "((0[13578]|1[02])-(0[1-9]|[12]\\d|3[01])|(0[469]|11)-(0[1-9]|[12]\\d|30)|" \
    "02-(0[1-9]|1\\d|2[0-8]))"
#define DATE                                                   \
    "((\\d{3}[1-9]|\\d\\d[1-9]0|\\d[1-9]00|[1-9]000)-" DAY "|" \
    "(\\d\\d" FOURTH "|" FOURTH "00)-02-29)"
#define HOUR "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" HOUR ")"

#define N "\\d{1,5}"
#define SPAN "T(" N "H(" N "M(" N "S)?)?|" N "M(" N "S)?|" N "S)"
#define DURATION "P((" N "Y(" N "M(" N "D)?)?|" N "M(" N "D)?|" N "D)(" SPAN ")?|" SPAN "|" N "W)"

/* Two hyphens in a row are left out, since they may start an encoded label. */
#define LABEL "[a-zA-Z0-9](-?[a-zA-Z0-9]){0,24}"
#define HOST "(" LABEL "\\.){0,3}[a-zA-Z](-?[a-zA-Z0-9]){0,24}"
#define EMAIL "[\\w%+'-]{1,20}(\\.[\\w%+'-]{1,20}){0,2}@(" LABEL "\\.){1,3}[a-zA-Z]{2,20}"

#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define HEX "[0-9a-fA-F]"
#define H HEX "{1,4}"
/* An address that is shortened with "::" after this many groups, and has up to 1 + `more` after. */
#define SHORT(before, more) "|(" H ":){" #before "}:(" H "(:" H "){0," #more "})?"
#define IPV6_EARLY "|::(" H "(:" H "){0,6})?" SHORT(1, 5) SHORT(2, 4) SHORT(3, 3)
#define IPV6_LATE SHORT(4, 2) SHORT(5, 1) SHORT(6, 0) "|(" H ":){7}:"
#define IPV6 "(" H "(:" H "){7}" IPV6_EARLY IPV6_LATE "|::ffff:" IPV4 ")"

#define PATH_CHARACTER "([\\w.~!$&'()*+,;=:@-]|%" HEX HEX ")"
#define QUERY "(\\?(" PATH_CHARACTER "|[/?])*)?(#(" PATH_CHARACTER "|[/?])*)?"
#define PATH "(/" PATH_CHARACTER "*)*"
#define URI                                                                          \
    "((https?|s?ftp|wss?)://(" HOST "|" IPV4 ")(:([1-5]\\d{4}|[1-9]\\d{0,3}))?" PATH \
    "|file://(/" PATH_CHARACTER "+)+|(mailto|urn|tel):" PATH_CHARACTER "+)" QUERY
#define URI_REFERENCE "(" URI "|(/?[\\w.~-]+" PATH "|/)?" QUERY ")"

#define UUID(version) HEX "{8}-" HEX "{4}-" version HEX "{3}-[89abAB]" HEX "{3}-" HEX "{12}"
#define POINTER "(/([^/~]|~[01])*)*"
#define BASE64(digit) "(" digit "{4})*(" digit "[AQgw]==|" digit "{2}[AEIMQUYcgkosw048]=)?"
#define STANDARD_DIGIT "[A-Za-z0-9+/]"
#define URL_DIGIT "[\\w-]"

#define WHOLE(pattern) "^(" pattern ")$"

static const struct {
    const char *name, *pattern;
} formats[] = {
    {"date", WHOLE(DATE)},
    {"time", WHOLE(TIME)},
    {"date-time", WHOLE(DATE "T" TIME)},
    {"duration", WHOLE(DURATION)},
    {"email", WHOLE(EMAIL)},
    {"idn-email", WHOLE(EMAIL)},
    {"hostname", WHOLE(HOST)},
    {"idn-hostname", WHOLE(HOST)},
    {"ipv4", WHOLE(IPV4)},
    {"ipv6", WHOLE(IPV6)},
    {"uri", WHOLE(URI)},
    {"iri", WHOLE(URI)},
    {"url", WHOLE(URI)},
    {"uri-reference", WHOLE(URI_REFERENCE)},
    {"iri-reference", WHOLE(URI_REFERENCE)},
    {"uuid", WHOLE(UUID("[1-8]"))},
    {"json-pointer", WHOLE(POINTER)},
    {"relative-json-pointer", WHOLE("(0|[1-9]\\d?)(#|" POINTER ")")},

    /* From pydantic and OpenAPI. */
    {"uuid1", WHOLE(UUID("1"))},
    {"uuid3", WHOLE(UUID("3"))},
    {"uuid4", WHOLE(UUID("4"))},
    {"uuid5", WHOLE(UUID("5"))},
    {"uuid6", WHOLE(UUID("6"))},
    {"uuid7", WHOLE(UUID("7"))},
    {"uuid8", WHOLE(UUID("8"))},
    {"name-email", WHOLE("[\\w ]{1,40} <" EMAIL ">|" EMAIL)},
    {"ipv4interface", WHOLE(IPV4 "(/(3[0-2]|[12]?\\d))?")},
    {"fraction", WHOLE("-?\\d{1,20}(/[1-9]\\d{0,19})?")},
    {"ipvanyaddress", WHOLE(IPV4 "|" IPV6)},
    {"base64", WHOLE(BASE64(STANDARD_DIGIT))},
    {"base64url", WHOLE(BASE64(URL_DIGIT))},
    {"byte", WHOLE(BASE64(STANDARD_DIGIT))},
    {"binary", ""},
    {"password", ""},
    {"path", ""},
    {"file-path", ""},
    {"directory-path", ""},
};

const char *string_format_pattern(const char *format) {
    for (size_t i = 0; i < ELEMENTSOF(formats); i++)
        if (streq(formats[i].name, format))
            return formats[i].pattern;
    return NULL;
}
