"""The schema compiler, judged by the jsonschema package and by the public JSON Schema test suite.

The suite is json-schema-org's, under the MIT licence. It is cloned for the run, unless
BERTH_SCHEMA_SUITE names a checkout.
"""

import datetime
import decimal
import enum
import fractions
import ipaddress
import json
import os
import random
import re
import subprocess
import uuid
from pathlib import Path
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
import regress

SUITE_URL = "https://github.com/json-schema-org/JSON-Schema-Test-Suite"

# The keywords of which docs/structured-output.md says that some uses, or all, are refused.
REFUSED = {None, "$ref", "$id", "$dynamicRef", "if", "not", "oneOf", "contains", "uniqueItems"}
REFUSED |= {"unevaluatedItems", "unevaluatedProperties", "format", "pattern", "patternProperties"}
REFUSED |= {"dependencies", "dependentRequired", "dependentSchemas", "multipleOf"}


def ecma_search(pattern, text):
    return regress.Regex(pattern, "u").find(text)


def multiple_of(_validator, step, value, _schema):
    """In decimal, since the package's division of doubles takes 0.07 for no multiple of 0.01."""
    if type(value) in (int, float):
        with decimal.localcontext(prec=100):
            if decimal.Decimal(repr(value)) % decimal.Decimal(repr(step)):
                yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")


@pytest.fixture(autouse=True)
def ecma_patterns(monkeypatch):
    """JSON Schema's patterns are ECMAScript's, and the package would take them for Python's."""
    engine = type("Engine", (), {"search": staticmethod(ecma_search)})
    monkeypatch.setattr("jsonschema._keywords.re", engine)
    monkeypatch.setattr("jsonschema._utils.re", engine)


def validate(text, schema, base=jsonschema.Draft202012Validator):
    validator = jsonschema.validators.extend(base, {"multipleOf": multiple_of})
    validator(schema, format_checker=base.FORMAT_CHECKER).validate(json.loads(text))


def ask(questions):
    program = Path(os.environ["BERTH_BUILD"], "tests/schema-tool")
    lines = "".join(json.dumps(question) + "\n" for question in questions)
    output = subprocess.check_output([program], input=lines.encode())
    return [json.loads(line) for line in output.splitlines()]


def check_refusal(message, schema):
    """A refusal names a keyword that the schema has, or says that nothing fits."""
    named = re.match(r'"(.+?)" cannot be enforced', message)
    assert f'"{named[1]}"' in json.dumps(schema) if named else "allows no value" in message, message
    return named and named[1]


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    if folder := os.environ.get("BERTH_SCHEMA_SUITE"):
        return Path(folder)
    folder = tmp_path_factory.mktemp("suite")
    subprocess.run(["git", "clone", "--depth", "1", SUITE_URL, folder], check=True)
    return folder


@pytest.mark.parametrize(
    ("draft", "base"),
    [("draft2020-12", jsonschema.Draft202012Validator), ("draft7", jsonschema.Draft7Validator)],
)
def test_no_invalid_value_of_the_public_suite_gets_through(suite, draft, base):
    folder = suite / "tests" / draft
    files = [*sorted(folder.glob("*.json")), *sorted(folder.glob("optional/format/*.json"))]
    # A NUL in a request becomes U+FFFD before the compiler sees it.
    groups = [g for f in files for g in json.loads(f.read_text())]
    groups = [g for g in groups if "\\u0000" not in json.dumps(g["schema"])]
    answers = ask(
        {"schema": g["schema"], "texts": [json.dumps(t["data"]) for t in g["tests"]], "samples": 10}
        for g in groups
    )

    n_refused = n_invalid = n_valid = n_matched = n_samples = 0
    for group, answer in zip(groups, answers, strict=True):
        if "error" in answer:
            assert check_refusal(answer["error"], group["schema"]) in REFUSED, answer["error"]
            n_refused += 1
            continue
        for case, matches in zip(group["tests"], answer["matches"], strict=True):
            assert case["valid"] or not matches, (group["schema"], case)
            n_invalid += not case["valid"]
            n_valid += case["valid"]
            n_matched += matches
        for sample in answer["samples"]:
            validate(sample, group["schema"], base)
            n_samples += 1
    print(
        f"{draft}: {len(groups) - n_refused} of {len(groups)} schemas taken; {n_invalid} invalid"
        f" values rejected; {n_matched} of {n_valid} valid ones writable; {n_samples} samples valid"
    )
    assert n_matched > 0.7 * n_valid


PATTERNS = [
    r"^[a-z]{2,5}$",
    r"^\d{3}-\d{4}$",
    r"ab+c",
    r"^(foo|ba[rz])*$",
    r"^(?!\.)(?!.*\.\.)[a-c.]+@[a-c]+$",
    r"^(?=.*\d)(?=.*[A-Z])\w{3,8}$",
    r'^[^"\\]\s\S["\\]$',
    r"^\p{Lu}[é-ü😀-😎]?$",
]
FORMATS = ["date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uri"]
FORMATS += ["uri-reference", "uuid", "json-pointer", "relative-json-pointer"]
KEYS = ["a", "ab", "b", 'q"', "é", ""]


def some(rng, **options):
    return {key: value for key, value in options.items() if rng.random() < 0.4}


def random_schema(rng, depth):
    def child():
        return random_schema(rng, depth - 1)

    def bound():
        return rng.choice([rng.randint(-20, 20), round(rng.uniform(-300, 300), 2), 0, 2**53, 1e-7])

    kind = rng.randrange(10 if depth else 5)
    if kind == 0:
        lengths = some(rng, minLength=rng.randrange(6), maxLength=rng.randrange(3, 40))
        shape = rng.choice([{}, {"pattern": rng.choice(PATTERNS)}, {"format": rng.choice(FORMATS)}])
        return {"type": "string"} | lengths | shape
    if kind in (1, 2):
        low, high = sorted([bound(), bound()])
        bounds = {
            rng.choice(["minimum", "exclusiveMinimum"]): low,
            rng.choice(["maximum", "exclusiveMaximum"]): high,
        }
        step = some(rng, multipleOf=rng.choice([2, 7, 100, 0.5, 0.01]))
        bounds = {key: value for key, value in bounds.items() if rng.random() < 0.8}
        return {"type": "integer" if kind == 1 else "number"} | bounds | step
    if kind == 3:
        values = [None, True, 0, -1.5, 2**63 + 1, "a", "ab", '"\n', [1, "x"], {"a": [None]}]
        return {"enum": rng.sample(values, rng.randint(1, 6))}
    if kind == 4:
        return rng.choice([{"type": ["boolean", "null"]}, {"$ref": "#/$defs/tree"}, {}, True])
    if kind == 5:
        sizes = some(rng, minItems=rng.randrange(3), maxItems=rng.randrange(1, 5))
        prefix = some(rng, prefixItems=[child(), child()])
        return {"type": "array", "items": child()} | sizes | (prefix or some(rng, uniqueItems=True))
    if kind in (6, 7):
        keys = rng.sample(KEYS, rng.randrange(4))
        return {"type": "object", "properties": {key: child() for key in keys}} | some(
            rng,
            required=rng.sample(KEYS, 2),
            additionalProperties=rng.choice([False, child()]),
            patternProperties={"^a": child()},
            propertyNames={"maxLength": 3},
            minProperties=rng.randrange(3),
            maxProperties=rng.randrange(1, 4),
        )
    return {rng.choice(["anyOf", "anyOf", "oneOf", "allOf"]): [child(), child()]}


def test_whatever_seeded_schemas_let_through_is_valid():
    rng = random.Random(1)
    branch = {"type": "array", "items": {"$ref": "#/$defs/tree"}, "maxItems": 2}
    tree = {"anyOf": [{"type": "integer"}, branch]}
    schemas = [{"allOf": [random_schema(rng, 3)], "$defs": {"tree": tree}} for _ in range(1500)]

    n_taken = n_samples = 0
    answers = ask({"schema": schema, "samples": 8} for schema in schemas)
    for schema, answer in zip(schemas, answers, strict=True):
        if "error" in answer:
            check_refusal(answer["error"], schema)
            continue
        n_taken += 1
        for sample in answer["samples"]:
            validate(sample, schema)
            n_samples += 1
    print(f"{n_taken} of {len(schemas)} schemas taken; {n_samples} samples valid")
    assert n_taken > 0.7 * len(schemas) and n_samples > 7 * n_taken


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    name: str


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    name: str


class Household(pydantic.BaseModel):
    id: uuid.UUID
    founded: datetime.date
    visited: datetime.datetime
    walk: datetime.timedelta
    router: ipaddress.IPv4Address
    postcode: Annotated[str, pydantic.Field(pattern=r"^[A-Z]{2}[0-9]{1,2}$")]
    share: Annotated[float, pydantic.Field(gt=0, le=1)]
    rooms: Annotated[int, pydantic.Field(ge=1, lt=30, multiple_of=2)]
    position: tuple[float, float]
    paint: dict[Colour, int]
    flags: set[Colour]
    keys: dict[Annotated[str, pydantic.Field(pattern="^door")], pydantic.UUID8]
    subnet: ipaddress.IPv4Interface
    rent: fractions.Fraction
    pets: Annotated[
        list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]],
        pydantic.Field(min_length=1, max_length=3),
    ]
    neighbour: "Household | None" = None


def test_pydantic_reads_whatever_its_own_schema_lets_through():
    (answer,) = ask([{"schema": Household.model_json_schema(), "samples": 200}])
    assert len(answer["samples"]) > 100
    for sample in answer["samples"]:
        assert Household.model_validate_json(sample).pets


def zod_string(name, pattern):
    return {"type": "string", "format": name, "pattern": pattern}


def test_the_forms_that_zod_emits_are_taken():
    """zod names formats of its own, bounds every integer, and writes unions as oneOf."""
    tagged = [
        {"type": "object", "properties": {"kind": {"const": kind}}, "required": ["kind"]}
        for kind in "ab"
    ]
    members = {
        "count": {"type": "integer", "minimum": 1 - 2**53, "maximum": 2**53 - 1},
        "email": zod_string("email", r"^(?!\.)(?!.*\.\.)[\w'+.-]*\w@([a-z\d]+\.)+[a-z]{2,}$"),
        "wait": zod_string("duration", r"^P(?:\d+W|(?!.*W)(?=\d|T\d)(\d+D)?(T(?=\d)\d+H)?)$"),
        "host": zod_string("hostname", r"^(?=.{1,253}$)[a-z]{1,63}(?:\.[a-z]{1,63})*$"),
        "id": zod_string("nanoid", "^[a-zA-Z0-9_-]{21}$"),
        "record": {"type": "object", "propertyNames": {"enum": ["x", "y"]}},
        "pair": {"type": "array", "items": [{"type": "null"}, {}], "additionalItems": False},
        "union": {"oneOf": tagged},
        "optional": {"anyOf": [{"not": {}}, {"type": "boolean"}]},
        "parent": {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
    }
    schema = {"type": "object", "properties": members, "required": list(members)}
    (answer,) = ask([{"schema": schema | {"additionalProperties": False}, "samples": 50}])
    assert len(answer["samples"]) > 25
    for sample in answer["samples"]:
        validate(sample, schema, jsonschema.Draft7Validator)
